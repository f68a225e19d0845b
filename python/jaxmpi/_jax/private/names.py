"""The private names of JAX that jaxmpi uses, checked before use. changes.py replaces some."""

import contextlib
import importlib
import inspect
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any


def module_of(name: str) -> Any:
    return importlib.import_module(f"jax._src.{name}")


def _has(module: str, name: str) -> bool:
    with contextlib.suppress(ImportError, AttributeError):
        operator.attrgetter(name)(module_of(module))
        return True
    return False


# These have changed between releases, and a nightly may be on either side of the change.
_MESH_EXECUTABLE = getattr(module_of("interpreters.pxla"), "UnloadedMeshExecutable", object)
_HAS_ASSIGNMENT = "device_assignment" in getattr(_MESH_EXECUTABLE, "__annotations__", ())
DEVICES = "device_assignment" if _HAS_ASSIGNMENT else "device_list"
HAS_PLUGIN_CLIENT = _has("xla_bridge", "make_pjrt_c_api_client")
HAS_OWN_PMAP = _has("interpreters.pxla", "UnloadedPmapExecutable")
EXPORTS_PROFILE_DATA = _has("profiler", "_profiler.export_to_xprof")
ALL_REDUCE = (
    "_all_reduce_lowering"
    if _has("lax.parallel", "_all_reduce_lowering")
    else "_allreduce_lowering"
)

_NAMES = {
    "jax._src.api_util": ("fun_sourceinfo", "InternalFloatingPointError"),
    "jax._src.array": ("ArrayImpl._npy_value", "ArrayImpl._value.fget"),
    "jax._src.clusters": (
        "ClusterEnv.auto_detect_unset_distributed_params",
        "ClusterEnv._cluster_types",
    ),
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
        "global_state.service",
        "global_state.shutdown",
    ),
    "jax._src.interpreters.mlir": ("ir_constant",),
    "jax._src.interpreters.pxla": (
        "MeshExecutable.build_unsafe_call",
        f"UnloadedMeshExecutable(xla_executable, {DEVICES}, backend, name, all_args_info)",
        "UnloadedMeshExecutable(input_avals, input_shardings, output_avals, keepalive)",
        "UnloadedMeshExecutable(output_shardings)",
        f"UnloadedMeshExecutable.from_hlo(hlo, backend, {DEVICES}, shape_poly_state)",
        "UnloadedMeshExecutable.from_hlo(host_callbacks)",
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
    "jax._src.sharding_impls": (
        "GSPMDSharding._device_assignment",
        "GSPMDSharding._to_xla_hlo_sharding",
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
        "jax_mlir_ext.inlined_func_call",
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
        f"{ALL_REDUCE}(prim, pos_fn, ctx, axes, axis_index_groups)",
    ),
}
_NAMES_FOR_TRANSFERS = {
    "jax._src.dispatch": ("_device_put_sharding_impl(x, aval, device, copy)",),
}
NAMES_FOR_BENCHMARK = {"jax._src.lib": ("_jax.make_gloo_tcp_collectives",)}


def first_missing(table: Mapping[str, Sequence[str]]) -> str | None:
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
    return first_missing(_NAMES) or first_missing(_NAMES_FOR_PMAP if HAS_OWN_PMAP else {})


def missing_for_rewrites() -> str | None:
    return first_missing(_NAMES_FOR_REWRITES)


def missing_for_traces() -> str | None:
    return first_missing(_NAMES_FOR_TRACES)


def missing_for_cache() -> str | None:
    return first_missing(_NAMES_FOR_CACHE)


def missing_for_collectives() -> str | None:
    return first_missing(_NAMES_FOR_COLLECTIVES)


def missing_for_transfers() -> str | None:
    return first_missing(_NAMES_FOR_TRANSFERS)
