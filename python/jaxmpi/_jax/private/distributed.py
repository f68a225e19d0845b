"""JAX's distributed state, its clients and its choice of collectives."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.private.names import NAMES_FOR_BENCHMARK, first_missing, module_of

COLLECTIVES = "jax_cpu_collectives_implementation"
# A thread in one of these traces, lowers or compiles.
COMPILING = {
    f"jax._src.{name}" for name in ("compiler", "interpreters.mlir", "interpreters.partial_eval")
}
_BARRIER_MILLISECONDS = 300_000


def set_cpu_factory(factory: Callable[..., Any]) -> None:
    module_of("xla_bridge")._backend_factories["cpu"].factory = factory


def distributed_state() -> Any:
    return module_of("distributed").global_state


def backends_are_initialized() -> bool:
    return bool(module_of("xla_bridge").backends_are_initialized())


def make_gloo_client() -> Any:
    """A second CPU client, so that a benchmark can time both backends in one job."""
    if name := first_missing(NAMES_FOR_BENCHMARK):
        raise Error(f"jax {jax.__version__} lacks {name}. Leave gloo out of --peers.")
    client = distributed_state().client
    client.wait_at_barrier("jaxmpi/first-client", _BARRIER_MILLISECONDS)
    if distributed_state().process_id == 0:  # The first client left these, and each writes them.
        client.key_value_delete("cpu:global_topology")
        client.key_value_delete("cpu:local_topology")
    client.wait_at_barrier("jaxmpi/second-client", _BARRIER_MILLISECONDS)
    gloo = module_of("lib")._jax.make_gloo_tcp_collectives(distributed_client=client)
    return module_of("xla_bridge").make_cpu_client(gloo)


def make_mpi_collectives() -> Any:
    return module_of("lib")._jax.make_mpi_collectives()


def cpu_client() -> Any:
    """None unless it exists already."""
    return module_of("xla_bridge")._backends.get("cpu")


def has_accelerators() -> bool:
    return any(platform != "cpu" for platform in module_of("xla_bridge")._backends)


def registered_backends() -> list[str]:
    return list(module_of("xla_bridge")._backend_factories)


def collectives() -> str | None:
    value: str | None = getattr(jax.config, COLLECTIVES)
    return "gloo" if has_old_switch_for_gloo() else value


def has_old_switch_for_gloo() -> bool:
    """Whether the script has turned it on, in a release that still has it."""
    return bool(jax.config.values.get("jax_cpu_enable_gloo_collectives"))


def on_collectives_update(callback: Callable[[str | None], None]) -> None:
    """Also calls it once, at once."""
    module_of("config").cpu_collectives_implementation._add_hooks(callback, None)


def is_patched() -> bool:
    """Whether this JAX was built with patches/jax."""
    return hasattr(module_of("clusters"), "mpi_jobs")


def detect_with(method: str, arguments: dict[str, Any]) -> None:
    """Fills in `arguments` with one of JAX's own cluster classes."""
    names = ("coordinator_address", "num_processes", "process_id")
    found = module_of("clusters").ClusterEnv.auto_detect_unset_distributed_params(
        *(arguments[name] for name in names), None, method, arguments["initialization_timeout"]
    )
    arguments.update(zip(names, found, strict=False))


def cluster_known_to_jax() -> str | None:
    """The name of its method, such as "slurm" or "k8s"."""
    kinds = module_of("clusters").ClusterEnv._cluster_types
    found = (kind for kind in kinds if not kind.opt_in_only_method and kind.is_env_present())
    return next((str(kind.name) for kind in found), None)


def is_recoverable() -> bool:
    return bool(jax.config.values.get("jax_enable_recoverability"))


class _Watched:
    """Stands in for a native object, and passes one of its methods through `around`."""

    def __init__(self, inner: Any, method: str, around: Callable[..., Any]) -> None:
        self._inner = inner
        setattr(self, method, functools.partial(around, getattr(inner, method)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def on_preemption_poll(callback: Callable[[], None]) -> None:
    def poll(original: Callable[..., bool], *args: Any) -> bool:
        callback()
        return original(*args)

    state = distributed_state()
    if manager := state.preemption_sync_manager:
        state.preemption_sync_manager = _Watched(manager, "reached_sync_point", poll)


def around_end_of_coordinator(shutdown: Callable[[Callable[[], None]], None]) -> None:
    state = distributed_state()
    state.service = _Watched(state.service, "shutdown", shutdown)


def silence_proxy_warning() -> None:
    if "jax_check_proxy_envs" in jax.config.values:
        jax.config.update("jax_check_proxy_envs", False)
