"""Every private name of JAX's that jaxmpi uses. `missing()` checks them all before any is used."""

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any

import jax

COLLECTIVES = "jax_cpu_collectives_implementation"
_BARRIER_MILLISECONDS = 300_000

_NAMES = {
    "jax._src.clusters": (
        "ClusterEnv._cluster_types",
        "ClusterEnv.auto_detect_unset_distributed_params",
    ),
    "jax._src.config": ("cpu_collectives_implementation._add_hooks",),
    "jax._src.distributed": (
        "initialize",
        "global_state.client",
        "global_state.process_id",
        "global_state.num_processes",
        "global_state.preemption_sync_manager",
        "global_state.shutdown",
    ),
    "jax._src.lib": ("_jax.make_gloo_tcp_collectives",),
    "jax._src.xla_bridge": (
        "_backend_factories",
        "_backends",
        "_options_from_jax_configs",
        "backends_are_initialized",
        "make_cpu_client",
        "make_pjrt_c_api_client",
    ),
}

Wrapper = Callable[..., Any]  # Takes the original function, and then its arguments.


def _module(name: str) -> Any:
    return importlib.import_module(f"jax._src.{name}")


def missing() -> str | None:
    for module, names in _NAMES.items():
        for name in names:
            try:
                operator.attrgetter(name)(importlib.import_module(module))
            except (ImportError, AttributeError):
                return f"{module}.{name}"
    return None


def _wrap(owner: object, name: str, wrapper: Wrapper) -> Any:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)
    return wrapped


def wrap_initialize(wrapper: Wrapper) -> None:
    _module("distributed").initialize = _wrap(jax.distributed, "initialize", wrapper)


def wrap_make_mesh(wrapper: Wrapper) -> None:
    _wrap(jax, "make_mesh", wrapper)


def wrap_shutdown(wrapper: Wrapper) -> None:
    _wrap(distributed_state(), "shutdown", wrapper)


def wrap_cpu_client(wrapper: Wrapper) -> None:
    bridge = _module("xla_bridge")
    bridge._backend_factories["cpu"].factory = _wrap(bridge, "make_cpu_client", wrapper)


def wrap_plugin_client(wrapper: Wrapper) -> None:
    _wrap(_module("xla_bridge"), "make_pjrt_c_api_client", wrapper)


def wrap_plugin_options(wrapper: Wrapper) -> None:
    _wrap(_module("xla_bridge"), "_options_from_jax_configs", wrapper)


def distributed_state() -> Any:
    return _module("distributed").global_state


def backends_are_initialized() -> bool:
    return bool(_module("xla_bridge").backends_are_initialized())


def make_gloo_client() -> Any:
    """A second CPU client, so that a benchmark can time both backends in one job."""
    client = distributed_state().client
    client.wait_at_barrier("jaxmpi/first-client", _BARRIER_MILLISECONDS)
    if distributed_state().process_id == 0:  # The first client left these, and each writes them.
        client.key_value_delete("cpu:global_topology")
        client.key_value_delete("cpu:local_topology")
    client.wait_at_barrier("jaxmpi/second-client", _BARRIER_MILLISECONDS)
    gloo = _module("lib")._jax.make_gloo_tcp_collectives(distributed_client=client)
    return _module("xla_bridge").make_cpu_client(gloo)


def cpu_client() -> Any:
    """None unless it exists already."""
    return _module("xla_bridge")._backends.get("cpu")


def has_accelerators() -> bool:
    return any(platform != "cpu" for platform in _module("xla_bridge")._backends)


def registered_backends() -> list[str]:
    return list(_module("xla_bridge")._backend_factories)


def collectives() -> str | None:
    value: str | None = getattr(jax.config, COLLECTIVES)
    return value


def on_collectives_update(callback: Callable[[str | None], None]) -> None:
    """Also calls it once, at once."""
    _module("config").cpu_collectives_implementation._add_hooks(callback, None)


def is_patched() -> bool:
    """Whether this JAX was built with patches/jax."""
    return hasattr(_module("clusters"), "mpi_jobs")


def register_clusters() -> None:
    """Puts ours first, in place of the copies that a patched JAX has."""
    from jaxmpi.clusters import envs

    known = _module("clusters").ClusterEnv._cluster_types
    names = {env.name for env in envs.ALL}
    known[:] = [*envs.ALL, *(env for env in known if env.name not in names)]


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
