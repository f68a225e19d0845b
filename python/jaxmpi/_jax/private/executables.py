"""What JAX knows of a compiled program, and how it runs one."""

import functools
import inspect
import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax

from jaxmpi._jax.private.names import DEVICES, module_of

Note = TypeVar("Note")


class Compiled(NamedTuple):
    function: str
    defined_at: str  # "path:line", or empty.
    takes: list[str]
    gives: list[str]
    splits: list[str]  # The types of the arguments that are sharded, and how they are.
    gives_shards: bool
    # The bytes and types of the arguments, and of the results, that every device holds whole.
    takes_whole: list[tuple[int, str]]
    gives_whole: list[tuple[int, str]]
    devices: list[Any]
    local_devices: list[Any]
    serialized: bytes
    fingerprint: bytes


def as_device_list(devices: Any) -> Any:
    kind = module_of("lib")._jax.DeviceList
    return devices if devices is None or isinstance(devices, kind) else kind(tuple(devices))


def place_of(unloaded: Any) -> tuple[Any, Any]:
    """The client and devices of an UnloadedMeshExecutable."""
    return unloaded.backend, as_device_list(getattr(unloaded, DEVICES))


def place_of_pmap(call: Any, shards: Any) -> tuple[Any, Any]:
    """The same for a pmap that is about to be compiled."""
    devices = call.devices
    if devices is None:
        spans_ranks = shards.num_global_shards > shards.num_local_shards
        devices = call.backend.devices() if spans_ranks else call.backend.local_devices()
    return call.backend, as_device_list(devices)


def set_default_note(unloaded: Any, key: str, default: Note) -> Note:
    """The note goes among the objects that JAX keeps, and serializes, with the executable."""
    for each in unloaded.keepalive or ():
        if isinstance(each, dict) and key in each:
            return cast(Note, each[key])
    unloaded.keepalive = [*(unloaded.keepalive or ()), {key: default}]
    return default


def _types(arrays: Sequence[Any]) -> list[str]:
    shaped = [each for each in arrays if hasattr(each, "dtype")]  # Tokens are not.
    return [f"{each.dtype}[{','.join(map(str, each.shape))}]" for each in shaped]


def _whole(arrays: Sequence[Any], shardings: Sequence[Any]) -> list[tuple[int, str]]:
    pairs = zip(arrays, shardings, strict=False)
    whole = [each for each, how in pairs if hasattr(each, "dtype") and how.is_fully_replicated]
    return list(
        zip([each.size * each.dtype.itemsize for each in whole], _types(whole), strict=True)
    )


def _serialize(module: Any) -> bytes:
    try:
        return bytes(module.as_serialized_hlo_module_proto())
    except jax.errors.JaxRuntimeError:  # It has 2 GiB of constants, which its text leaves out.
        short = module_of("lib").xla_client.hlo.hlo_module_from_text(module.to_string())
        return bytes(short.as_serialized_hlo_module_proto())


def _describe(executable: Any, source: str | None, **facts: Any) -> Compiled:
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


def describe(unloaded: Any, devices: Any) -> Compiled:
    arguments = unloaded.all_args_info
    source = arguments and arguments.debug_info.func_src_info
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
        takes_whole=_whole(unloaded.input_avals, unloaded.input_shardings),
        gives_whole=_whole(unloaded.output_avals, unloaded.output_shardings),
        devices=list(devices),
    )


def describe_pmap(unloaded: Any, devices: Any) -> Compiled:
    source = unloaded.jaxpr_debug_info.func_src_info
    return _describe(
        unloaded.compiled,
        source,
        function=source.partition(" at ")[0],
        takes=_types(unloaded.local_input_avals),
        gives=_types(unloaded.local_output_avals),
        splits=_types(unloaded.local_input_avals),
        gives_shards=True,
        takes_whole=[],
        gives_whole=[],
        devices=list(devices),
    )


def around_each_run(loaded: Any, wrapper: Callable[[Callable[[], Any]], Any]) -> None:
    """JAX calls a MeshExecutable from C++ only if this object is of its own class."""
    own = loaded.build_unsafe_call()

    class Wrapped:
        def __call__(self, *args: Any) -> Any:
            return wrapper(functools.partial(own, *args))

        def __getattr__(self, name: str) -> Any:
            return getattr(own, name)

    loaded.build_unsafe_call = Wrapped


def has_callbacks(loaded: Any) -> bool:
    return bool(loaded.unsafe_call.has_host_callbacks)


def choose_run_ids(loaded: Any, choose: Callable[[], int]) -> None:
    """For the launches that JAX makes from Python."""
    own = loaded.xla_executable

    class WithIds:
        def execute_sharded(self, *args: Any, **kwargs: Any) -> Any:
            return own.execute_sharded(*args, **kwargs | {"launch_id": choose()})

        def __getattr__(self, name: str) -> Any:
            return getattr(own, name)

    loaded.unsafe_call.xla_executable = WithIds()
