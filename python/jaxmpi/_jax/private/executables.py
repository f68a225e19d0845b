"""What JAX knows of a compiled program, and how it runs one."""

import functools
import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax

from jaxmpi._jax.private.names import DEVICES, module_of
from jaxmpi._jax.private.protocols import (
    AbstractArray,
    Client,
    DeviceList,
    HloModule,
    Loaded,
    PmapCall,
    PmapShards,
    Shaped,
    Unloaded,
    UnloadedJit,
    UnloadedPmap,
    XlaExecutable,
)

Note = TypeVar("Note")


class Compiled(NamedTuple):
    function: str
    defined_at: str  # "path:line", or empty.
    takes: list[str]
    gives: list[str]
    splits: list[str]  # The types of the arguments that are sharded, and how they are.
    gives_shards: bool
    # The bytes and types of the arguments, and of the results, that are replicated.
    takes_replicated: list[tuple[int, str]]
    gives_replicated: list[tuple[int, str]]
    devices: list[jax.Device]
    local_devices: list[jax.Device]
    serialized: bytes
    fingerprint: bytes


def as_device_list(devices: Iterable[jax.Device] | None) -> DeviceList | None:
    kind = module_of("lib")._jax.DeviceList
    return devices if devices is None or isinstance(devices, kind) else kind(tuple(devices))


def place_of(unloaded: UnloadedJit) -> tuple[Client, DeviceList | None]:
    """The client and devices of an UnloadedMeshExecutable."""
    return unloaded.backend, as_device_list(getattr(unloaded, DEVICES))


def place_of_pmap(call: PmapCall, shards: PmapShards) -> tuple[Client, DeviceList | None]:
    """The same for a pmap that is about to be compiled."""
    devices = call.devices
    if devices is None:
        spans_ranks = shards.num_global_shards > shards.num_local_shards
        devices = call.backend.devices() if spans_ranks else call.backend.local_devices()
    return call.backend, as_device_list(devices)


def set_default_note(unloaded: Unloaded, key: str, default: Note) -> Note:
    """The note goes among the objects that JAX keeps, and serializes, with the executable."""
    for each in unloaded.keepalive or ():
        if isinstance(each, dict) and key in each:
            return cast(Note, each[key])
    unloaded.keepalive = [*(unloaded.keepalive or ()), {key: default}]
    return default


def _types(arrays: Sequence[Shaped]) -> list[str]:
    shaped = [each for each in arrays if hasattr(each, "dtype")]  # Tokens are not.
    return [f"{each.dtype}[{','.join(map(str, each.shape))}]" for each in shaped]


def _replicated(
    arrays: Sequence[AbstractArray], shardings: Sequence[jax.sharding.Sharding]
) -> list[tuple[int, str]]:
    pairs = zip(arrays, shardings, strict=False)
    kept = [each for each, how in pairs if hasattr(each, "dtype") and how.is_fully_replicated]
    return list(zip([each.size * each.dtype.itemsize for each in kept], _types(kept), strict=True))


def _serialize(module: HloModule) -> bytes:
    try:
        return bytes(module.as_serialized_hlo_module_proto())
    except jax.errors.JaxRuntimeError:  # It has 2 GiB of constants, which its text leaves out.
        short = module_of("lib").xla_client.hlo.hlo_module_from_text(module.to_string())
        return bytes(short.as_serialized_hlo_module_proto())


def _describe(executable: XlaExecutable, source: str | None, **facts: Any) -> Compiled:
    return Compiled(
        defined_at=(source or "").partition(" at ")[2],
        local_devices=executable.local_devices(),
        serialized=_serialize(executable.hlo_modules()[0]),
        fingerprint=executable.fingerprint,
        **facts,
    )


def keep_with(unloaded: Any, make: Callable[[Callable[[], object]], object]) -> None:
    """`make` gets a function that asks jaxlib for the size of the executable's code."""
    executable = getattr(unloaded, "xla_executable", None) or unloaded.compiled
    executable.keep_alive(make(executable.size_of_generated_code_in_bytes))


def _source_of_pmap(source: str | None) -> str | None:
    """A pmap that goes through jax.jit is named after JAX's wrapper, whose caller knows better."""
    if not re.search(r"jax/_src/(pmap|linear_util)\.py:", source or ""):
        return None
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "jax._src.pmap" and "infer_params" in frame.f_locals:
            known = inspect.getclosurevars(frame.f_locals["infer_params"]).nonlocals
            function = (
                known.get("f") or known.get("fun") or getattr(known.get("wrapped_fun"), "f", None)
            )
            return function and str(module_of("api_util").fun_sourceinfo(function))
    return None


def describe(unloaded: UnloadedJit, devices: DeviceList) -> Compiled:
    arguments = unloaded.all_args_info
    source = arguments.debug_info.func_src_info if arguments else None
    pmap = _source_of_pmap(source)
    return _describe(
        unloaded.xla_executable,
        pmap or source,
        function=pmap.partition(" at ")[0]
        if pmap
        else re.sub(r"(?s)^\w+\((.*)\)$", r"\1", unloaded.name),
        takes=_types(arguments.in_avals if arguments else unloaded.input_avals),
        gives=_types(unloaded.output_avals),
        splits=[
            f"{_types([kind])} {getattr(each, 'spec', '')}"
            for kind, each in zip(unloaded.input_avals, unloaded.input_shardings, strict=False)
            if not each.is_fully_replicated
        ],
        gives_shards=not all(each.is_fully_replicated for each in unloaded.output_shardings),
        takes_replicated=_replicated(unloaded.input_avals, unloaded.input_shardings),
        gives_replicated=_replicated(unloaded.output_avals, unloaded.output_shardings),
        devices=list(devices),
    )


def describe_pmap(unloaded: UnloadedPmap, devices: DeviceList) -> Compiled:
    source = unloaded.jaxpr_debug_info.func_src_info
    return _describe(
        unloaded.compiled,
        source,
        function=source.partition(" at ")[0],
        takes=_types(unloaded.local_input_avals),
        gives=_types(unloaded.local_output_avals),
        splits=_types(unloaded.local_input_avals),
        gives_shards=True,
        takes_replicated=[],
        gives_replicated=[],
        devices=list(devices),
    )


def around_each_run(loaded: Loaded, wrapper: Callable[[Callable[[], object]], object]) -> None:
    """JAX calls a MeshExecutable from C++ only if this object is of its own class."""
    own = loaded.build_unsafe_call()

    class Wrapped:
        def __call__(self, *args: object) -> object:
            return wrapper(functools.partial(own, *args))

        def __getattr__(self, name: str) -> object:
            return getattr(own, name)

    loaded.build_unsafe_call = Wrapped


def has_callbacks(loaded: Loaded) -> bool:
    return bool(loaded.unsafe_call.has_host_callbacks)


def choose_run_ids(loaded: Loaded, choose: Callable[[], int]) -> None:
    """Has `choose` give an id to each launch that JAX makes from Python."""
    own = loaded.xla_executable

    class WithIds:
        def execute_sharded(self, *args: object, **kwargs: object) -> object:
            return own.execute_sharded(*args, **kwargs | {"launch_id": choose()})

        def __getattr__(self, name: str) -> object:
            return getattr(own, name)

    loaded.unsafe_call.xla_executable = WithIds()
