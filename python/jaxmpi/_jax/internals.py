"""Every private name of JAX's that jaxmpi uses, checked before use. changes.py replaces some."""

import contextlib
import copy
import functools
import importlib
import inspect
import io
import math
import operator
import re
import traceback
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax import releases

Note = TypeVar("Note")

COLLECTIVES = "jax_cpu_collectives_implementation"
_FRONTEND = "mhlo.frontend_attributes"
_BARRIER_MILLISECONDS = 300_000

DEVICES = "device_list" if releases.DEVICE_LIST.include(jax.__version__) else "device_assignment"
HAS_PLUGIN_CLIENT = releases.PLUGIN_CLIENT.include(jax.__version__)
HAS_OWN_PMAP = releases.OWN_PMAP.include(jax.__version__)
EXPORTS_PROFILE_DATA = releases.PROFILE_DATA.include(jax.__version__)
_ALL_REDUCE = (
    "_all_reduce_lowering"
    if releases.ALL_REDUCE_RULE.include(jax.__version__)
    else "_allreduce_lowering"
)

_NAMES = {
    "jax._src.api_util": ("fun_sourceinfo", "InternalFloatingPointError"),
    "jax._src.array": ("ArrayImpl",),
    "jax._src.clusters": ("ClusterEnv.auto_detect_unset_distributed_params",),
    "jax._src.config": (
        "cpu_collectives_implementation._add_hooks",
        "persistent_cache_min_compile_time_secs",
    ),
    "jax._src.dispatch": ("_check_special",),
    "jax._src.distributed": (
        "initialize",
        "global_state.client",
        "global_state.process_id",
        "global_state.num_processes",
        "global_state.preemption_sync_manager",
        "global_state.shutdown",
    ),
    "jax._src.interpreters.mlir": ("ir_constant",),
    "jax._src.interpreters.pxla": (
        "MeshExecutable.build_unsafe_call",
        f"UnloadedMeshExecutable(xla_executable, {DEVICES}, backend, name, all_args_info)",
        "UnloadedMeshExecutable(input_avals, input_shardings, output_avals, keepalive)",
        "UnloadedMeshExecutable(output_shardings)",
        f"UnloadedMeshExecutable.from_hlo(hlo, backend, {DEVICES})",
        "UnloadedMeshExecutable.load",
    ),
    "jax._src.lib": (
        "_jax.DeviceList",
        "_jax.LoadedExecutable.fingerprint",
        "_jax.LoadedExecutable.hlo_modules",
        "_jax.LoadedExecutable.keep_alive",
        "_jax.LoadedExecutable.size_of_generated_code_in_bytes",
        "_jax.PjitFunction._cache_miss",
        "_jax.make_mpi_collectives",
        "xla_client.batched_device_put",
    ),
    "jax._src.lib.mlir": ("ir.Module.parse", "ir.WalkResult", "passmanager.PassManager.parse"),
    "jax._src.lib.mlir.dialects": (
        "hlo.DotDimensionNumbers.get",
        "hlo.dot_general",
        "hlo.OptimizationBarrierOp",
        "hlo.transpose",
    ),
    "jax._src.stages": ("Compiled.call",),
    "jax._src.tree_util": ("dispatch_registry.flatten",),
    "jax._src.xla_bridge": (
        "_backend_factories",
        "_backends",
        "_options_from_jax_configs",
        "backends_are_initialized",
        "make_cpu_client(collectives)",
        "make_pjrt_c_api_client" if HAS_PLUGIN_CLIENT else "register_plugin(options)",
    ),
}
_NAMES_FOR_PMAP = {
    "jax._src.interpreters.pxla": (
        "ParallelCallableInfo(backend, devices)",
        "PmapExecutable.build_unsafe_call",
        "ShardInfo(num_local_shards, num_global_shards)",
        "UnloadedPmapExecutable(compiled, backend, keepalive, jaxpr_debug_info)",
        "UnloadedPmapExecutable(local_input_avals, input_shardings, local_output_avals)",
        "UnloadedPmapExecutable.from_hlo(hlo, pci, shards)",
        "UnloadedPmapExecutable.load",
    ),
}

_NAMES_FOR_CACHE = {
    "jax._src.cache_key": ("get(compile_options, devices, backend)", "_hash_accelerator_config"),
    "jax._src.compilation_cache": ("_get_cache", "put_executable_and_time"),
    "jax._src.compiler": (
        "_cache_write(cache_key, compile_time_secs, module_name, backend, executable)",
    ),
    "jax._src.lib": ("xla_client.DeviceAssignment.create",),
    "jax._src.lru_cache": ("LRUCache.put", "_CACHE_SUFFIX"),
}
_NAMES_FOR_REWRITES = {
    "jax._src.config": ("eager_constant_folding",),
    "jax._src.compiler": (
        "backend_compile_and_load(backend, module, executable_devices, options, host_callbacks)",
    ),
    "jax._src.interpreters.pxla": (
        "ExecuteReplicated(xla_executable, has_host_callbacks)",
        "MeshExecutableFastpathData(xla_executable, out_pytree_def)",
    ),
    "jax._src.lib": (
        "_jax.DebugOptions.xla_disable_hlo_passes",
        "_jax.DebugOptions.xla_enable_hlo_passes_only",
    ),
    # These are public in jax.extend, which takes long to import.
    "jax._src.xla_transform": (
        "PipelineStage.POST_SCHEDULER",
        "register_hlo_module_transformation(name, stage, platforms)",
        "clear_hlo_module_transformation(stage, platforms)",
    ),
}
_NAMES_FOR_TRACES = {
    "jax._src.profiler": (
        "_profiler.export_to_xprof"
        if EXPORTS_PROFILE_DATA
        else "_profiler.ProfilerSession.stop_and_export",
        "_write_perfetto_trace_file(log_dir)",
    )
}
_NAMES_FOR_COLLECTIVES = {
    "jax._src.core": ("Primitive",),
    "jax._src.interpreters.mlir": (
        "LoweringParameters(for_export)",
        "ModuleContext.add_keepalive",
        "lower_fun(multiple_results)",
        "register_lowering(platform)",
    ),
    "jax._src.lax.parallel": (
        "_pbroadcast_lowering(axis_name, source)",
        "_ragged_all_to_all_lowering(axis_name, axis_index_groups)",
        f"{_ALL_REDUCE}(prim, pos_fn, ctx, axes, axis_index_groups)",
    ),
}
_NAMES_FOR_TRANSFERS = {
    "jax._src.dispatch": ("_device_put_sharding_impl(x, aval, device, copy)",),
}
_NAMES_FOR_BENCHMARK = {"jax._src.lib": ("_jax.make_gloo_tcp_collectives",)}


def _module(name: str) -> Any:
    return importlib.import_module(f"jax._src.{name}")


def _first_missing(table: Mapping[str, Sequence[str]]) -> str | None:
    """An entry is a name, and perhaps the parameters that it must have."""
    for module, entries in table.items():
        for entry in entries:
            name, *parameters = re.findall(r"[\w.]+", entry)
            try:
                found = operator.attrgetter(name)(importlib.import_module(module))
            except (ImportError, AttributeError):
                return f"{module}.{entry}"
            if parameters and not set(parameters) <= set(inspect.signature(found).parameters):
                return f"{module}.{entry}"
    return None


def missing() -> str | None:
    return _first_missing(_NAMES) or _first_missing(_NAMES_FOR_PMAP if HAS_OWN_PMAP else {})


def missing_for_rewrites() -> str | None:
    return _first_missing(_NAMES_FOR_REWRITES)


def missing_for_traces() -> str | None:
    return _first_missing(_NAMES_FOR_TRACES)


def missing_for_cache() -> str | None:
    return _first_missing(_NAMES_FOR_CACHE)


def missing_for_collectives() -> str | None:
    return _first_missing(_NAMES_FOR_COLLECTIVES)


def missing_for_transfers() -> str | None:
    return _first_missing(_NAMES_FOR_TRANSFERS)


def rule_of(function: Callable[..., Any]) -> Any:
    """A rule that lowers a primitive as this function of JAX arrays."""
    return _module("interpreters.mlir").lower_fun(function, multiple_results=False)


def lower_on_cpu(collective: str, rule: Callable[..., Any]) -> None:
    """Unless this JAX lacks the primitive."""
    if primitive := getattr(_module("lax.parallel"), collective, None):
        _module("interpreters.mlir").register_lowering(primitive, rule, platform="cpu")


def lowered_for(context: Any) -> Any:
    """The client, or None for jax.export."""
    module = context.module_context
    return None if module.lowering_parameters.for_export else module.backend or cpu_client()


def keep_with_executable(context: Any, note: object) -> None:
    context.module_context.add_keepalive(note)


def lower_ragged_as_jax_does(context: Any, *arrays: Any, **parameters: Any) -> Any:
    return _module("lax.parallel")._ragged_all_to_all_lowering(context, *arrays, **parameters)


def as_on_accelerators(collective: str, *arrays: jax.Array, like: int, **parameters: Any) -> Any:
    """XLA's own operation, which only our pass can run on CPUs. Its result is like that array."""
    return _of_accelerators(collective, like).bind(*arrays, **parameters)


@functools.cache
def _of_accelerators(collective: str, like: int) -> Any:
    primitive = _module("core").Primitive(collective)
    primitive.def_abstract_eval(lambda *arrays, **_: arrays[like])
    rule = getattr(_module("lax.parallel"), f"_{collective}_lowering")
    _module("interpreters.mlir").register_lowering(primitive, rule)
    return primitive


def product_over(array: jax.Array, axes: Any, groups: Any) -> Any:
    """The all-reduce that JAX has no function for."""
    return _product().bind(array, axes=tuple(axes), axis_index_groups=groups)


@functools.cache
def _product() -> Any:
    primitive, times = _module("core").Primitive("pprod"), types.SimpleNamespace(bind=jax.lax.mul)
    primitive.def_abstract_eval(lambda array, **_: array)
    rule = functools.partial(getattr(_module("lax.parallel"), _ALL_REDUCE), times, None)
    _module("interpreters.mlir").register_lowering(primitive, rule)
    return primitive


def array_type() -> type:
    return cast(type, _module("array").ArrayImpl)


def flatten_for_dispatch() -> Any:
    """Its leaves are plain arrays, also for random keys."""
    return _module("tree_util").dispatch_registry.flatten


def types_of_compiled_functions() -> list[type]:
    native = _module("lib")._jax
    return [
        getattr(native, name) for name in ("PjitFunction", "PmapFunction") if hasattr(native, name)
    ]


def nan_found() -> Any:
    """The exception at which JAX runs a function again."""
    return _module("api_util").InternalFloatingPointError


def weakly_typed(array: Any, shards: list[Any]) -> Any:
    kind = array.aval.update(weak_type=True)
    return array_type()(kind, array.sharding, shards, committed=True)


def as_on_process_zero(compile_options: Any, devices: Any, client: Any) -> Any:
    """A program for this process alone gets the devices in the same places of process 0."""
    assigned, devices = compile_options.device_assignment, list(getattr(devices, "flat", devices))
    local = {device: place for place, device in enumerate(client.local_devices())}
    if not assigned or not all(each in local for each in devices):
        return compile_options
    places = np.reshape([local[each] for each in devices], (assigned.replica_count(), -1))
    options = copy.deepcopy(compile_options)
    options.device_assignment = _module("lib").xla_client.DeviceAssignment.create(places)
    return options


def devices_in_cache_key(client: Any) -> bytes:
    parts: list[bytes] = []
    digest = types.SimpleNamespace(update=parts.append)
    _module("cache_key")._hash_accelerator_config(digest, np.array(client.local_devices()))
    return b"".join(parts)


def cache_of(client: Any) -> Any:
    return _module("compilation_cache")._get_cache(client)


def file_in_cache(cache: Any, key: str) -> Path | None:
    """None if the cache is no plain folder: it has a lock, or is in a cloud."""
    if getattr(cache, "eviction_enabled", True) or "://" in str(cache.path):
        return None
    return Path(cache.path, key + _module("lru_cache")._CACHE_SUFFIX)


def put_in_cache(key: str, name: str, executable: Any, client: Any, seconds: float) -> None:
    _module("compilation_cache").put_executable_and_time(
        key, name, executable, client, int(seconds)
    )


def least_seconds_for_cache() -> float:
    return float(_module("config").persistent_cache_min_compile_time_secs.value)


def set_cpu_factory(factory: Callable[..., Any]) -> None:
    _module("xla_bridge")._backend_factories["cpu"].factory = factory


def using_mesh(mesh: Any) -> Any:
    """A context for this thread alone."""
    name = "set_mesh" if releases.SET_MESH.include(jax.__version__) else "sharding.use_mesh"
    return operator.attrgetter(name)(jax)(mesh)


def on_one_device(device: Any) -> Any:
    """The class is deprecated where the function exists."""
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    return (make or jax.sharding.SingleDeviceSharding)(device)


def using_x64(enabled: bool) -> Any:
    """A context for this thread alone."""
    module = "jax" if releases.ENABLE_X64.include(jax.__version__) else "jax.experimental"
    return importlib.import_module(module).enable_x64(enabled)


def tracing_constants() -> Any:
    """A context for this thread alone, which undoes jax.ensure_compile_time_eval."""
    return _module("config").eager_constant_folding(False)


def without_cache_writes() -> Any:
    """A context for this thread alone."""
    return _module("config").persistent_cache_min_compile_time_secs(math.inf)


@contextlib.contextmanager
def without_pass(compile_options: Any, name: str) -> Iterator[None]:
    debug = compile_options.executable_build_options.debug_options
    if debug.xla_enable_hlo_passes_only:  # XLA aborts if it has both lists.
        yield
        return
    before = debug.xla_disable_hlo_passes
    debug.xla_disable_hlo_passes = f"{before},{name}".lstrip(",")
    try:
        yield
    finally:
        debug.xla_disable_hlo_passes = before


def add_hlo_pass(name: str, rewrite: Callable[[bytes], bytes | None]) -> None:
    passes = _module("xla_transform")
    stage = passes.PipelineStage.POST_SCHEDULER
    passes.register_hlo_module_transformation(rewrite, name=name, stage=stage, platforms="cpu")


def remove_hlo_pass(name: str) -> None:
    passes = _module("xla_transform")
    passes.clear_hlo_module_transformation(name, passes.PipelineStage.POST_SCHEDULER, "cpu")


def frontend_attributes(module: Any) -> dict[str, Any]:
    """Of an MLIR module. XLA copies them into the program that it compiles."""
    attributes = module.operation.attributes
    found = attributes[_FRONTEND] if _FRONTEND in attributes else ()  # noqa: SIM401
    return {found[place].name: found[place].attr for place in range(len(found))}


def with_frontend_attribute(module: Any, name: str, text: str) -> Any:
    ir, copy = _module("lib.mlir").ir, copy_of(module)
    with copy.context:
        all = frontend_attributes(copy) | {name: ir.StringAttr.get(text)}
        copy.operation.attributes[_FRONTEND] = ir.DictAttr.get(all)
    return copy


def bytes_without_locations(module: Any) -> bytes:
    """Of an MLIR module. They do not depend on where it was traced."""
    file = io.BytesIO()
    with module.context:
        clone = module.operation.clone(ip=False)
        passes = _module("lib.mlir").passmanager.PassManager
        passes.parse("builtin.module(strip-debuginfo)").run(clone.operation)
        clone.operation.write_bytecode(file=file)
    return file.getvalue()


def operations(module: Any, name: str | None = None) -> list[Any]:
    """All of an MLIR module, or those that have this name. Each comes after its operands'."""
    found, go_on = [], _module("lib.mlir").ir.WalkResult.ADVANCE

    def visit(operation: Any) -> Any:
        if name is None or operation.name == name:
            found.append(operation)
        return go_on

    module.operation.walk(visit)
    return found


def copy_of(module: Any) -> Any:
    file = io.BytesIO()
    module.operation.write_bytecode(file=file)
    return _module("lib.mlir").ir.Module.parse(file.getvalue(), module.context)


def attribute_names(operation: Any) -> set[str]:
    return {operation.attributes[place].name for place in range(len(operation.attributes))}


def axes_of_product(product: Any) -> list[tuple[list[int], list[int]]]:
    """Of a dot_general: the summed axes of both sides, and then their batch axes."""
    kind = _module("lib.mlir.dialects").hlo.DotDimensionNumbers
    axes = kind(product.attributes["dot_dimension_numbers"])
    return [
        (axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions),
        (axes.lhs_batching_dimensions, axes.rhs_batching_dimensions),
    ]


def add_swapped_product(product: Any, result_type: Any) -> Any:
    ir, hlo = _module("lib.mlir").ir, _module("lib.mlir.dialects").hlo
    summed, batch = axes_of_product(product)
    with product.context, product.location, ir.InsertionPoint(product):
        precision = None
        if "precision_config" in product.attributes:
            precision = ir.ArrayAttr.get(list(product.attributes["precision_config"])[::-1])
        axes = hlo.DotDimensionNumbers.get(*batch[::-1], *summed[::-1])
        left, right = product.operands
        return hlo.dot_general(result_type, right, left, axes, precision_config=precision)


def add_transpose(value: Any, axes: list[int], before: Any) -> Any:
    ir, hlo = _module("lib.mlir").ir, _module("lib.mlir.dialects").hlo
    with before.context, before.location, ir.InsertionPoint(before):
        return hlo.transpose(value, ir.DenseI64ArrayAttr.get(axes))


def hide_operand(operation: Any, place: int) -> None:
    """From XLA's simplifier. Older releases run that again once they have dropped the barriers, but
    then fold no `not`."""
    ir, hlo = _module("lib.mlir").ir, _module("lib.mlir.dialects").hlo
    with operation.context, operation.location, ir.InsertionPoint(operation):
        false = _module("interpreters.mlir").ir_constant(np.False_)
        false, value = (
            hlo.OptimizationBarrierOp([each]).results[0]
            for each in (false, operation.operands[place])
        )
        other = hlo.not_(value) if is_whole(value) else hlo.negate(value)
        operation.operands[place] = hlo.select(hlo.not_(false), value, other)


def only_value_of(constant: Any) -> bool | None:
    """Whether that is known not to be zero. None if it is known to have several."""
    if "complex" in str(constant.results[0].type):  # MLIR's bindings cannot read those.
        return False
    value = constant.attributes["value"]
    if not getattr(value, "is_splat", False):
        return None
    return not re.match(r"dense<(false|0|0\.0+e\+00)>", str(value))


def is_whole(value: Any) -> bool:
    """Whether an MLIR array holds integers or booleans."""
    return str(value.type.element_type).startswith(("i", "ui"))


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
    kind = _module("lib")._jax.DeviceList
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
        short = _module("lib").xla_client.hlo.hlo_module_from_text(module.to_string())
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
            return function and str(_module("api_util").fun_sourceinfo(function))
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


def distributed_state() -> Any:
    return _module("distributed").global_state


def backends_are_initialized() -> bool:
    return bool(_module("xla_bridge").backends_are_initialized())


def make_gloo_client() -> Any:
    """A second CPU client, so that a benchmark can time both backends in one job."""
    if name := _first_missing(_NAMES_FOR_BENCHMARK):
        raise Error(f"jax {jax.__version__} lacks {name}. Leave gloo out of --peers.")
    client = distributed_state().client
    client.wait_at_barrier("jaxmpi/first-client", _BARRIER_MILLISECONDS)
    if distributed_state().process_id == 0:  # The first client left these, and each writes them.
        client.key_value_delete("cpu:global_topology")
        client.key_value_delete("cpu:local_topology")
    client.wait_at_barrier("jaxmpi/second-client", _BARRIER_MILLISECONDS)
    gloo = _module("lib")._jax.make_gloo_tcp_collectives(distributed_client=client)
    return _module("xla_bridge").make_cpu_client(gloo)


def make_mpi_collectives() -> Any:
    return _module("lib")._jax.make_mpi_collectives()


def cpu_client() -> Any:
    """None unless it exists already."""
    return _module("xla_bridge")._backends.get("cpu")


def has_accelerators() -> bool:
    return any(platform != "cpu" for platform in _module("xla_bridge")._backends)


def registered_backends() -> list[str]:
    return list(_module("xla_bridge")._backend_factories)


def collectives() -> str | None:
    value: str | None = getattr(jax.config, COLLECTIVES)
    return "gloo" if has_old_switch_for_gloo() else value


def has_old_switch_for_gloo() -> bool:
    """Whether the script has turned it on, in a release that still has it."""
    return bool(jax.config.values.get("jax_cpu_enable_gloo_collectives"))


def on_collectives_update(callback: Callable[[str | None], None]) -> None:
    """Also calls it once, at once."""
    _module("config").cpu_collectives_implementation._add_hooks(callback, None)


def is_patched() -> bool:
    """Whether this JAX was built with patches/jax."""
    return hasattr(_module("clusters"), "mpi_jobs")


def detect_with(method: str, arguments: dict[str, Any]) -> None:
    """Fills in `arguments` with one of JAX's own cluster classes."""
    names = ("coordinator_address", "num_processes", "process_id")
    found = _module("clusters").ClusterEnv.auto_detect_unset_distributed_params(
        *(arguments[name] for name in names), None, method, arguments["initialization_timeout"]
    )
    arguments.update(zip(names, found, strict=False))


def on_preemption_poll(callback: Callable[[], None]) -> None:
    state = distributed_state()
    manager = state.preemption_sync_manager

    class Watched:
        def __getattr__(self, name: str) -> Any:
            if name == "reached_sync_point":
                callback()
            return getattr(manager, name)

    if manager is not None:
        state.preemption_sync_manager = Watched()


def silence_proxy_warning() -> None:
    if "jax_check_proxy_envs" in jax.config.values:
        jax.config.update("jax_check_proxy_envs", False)
