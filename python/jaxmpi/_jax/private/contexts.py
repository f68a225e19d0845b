"""Settings of JAX for one thread, and what its releases spell differently."""

import importlib
import math
from contextlib import AbstractContextManager

import jax

from jaxmpi._jax.private.names import module_of


def using_mesh(
    mesh: jax.sharding.Mesh | jax.sharding.AbstractMesh,
) -> AbstractContextManager[object]:
    """The context holds for this thread alone."""
    context: AbstractContextManager[object] = (
        getattr(jax, "set_mesh", None) or vars(jax.sharding)["use_mesh"]
    )(mesh)
    return context


def on_one_device(device: jax.Device) -> jax.sharding.Sharding:
    """The class is deprecated where the function exists."""
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    return (make or jax.sharding.SingleDeviceSharding)(device)


def using_x64(enabled: bool) -> AbstractContextManager[object]:
    """The context holds for this thread alone."""
    module = "jax" if hasattr(jax, "enable_x64") else "jax.experimental"
    context: AbstractContextManager[object] = importlib.import_module(module).enable_x64(enabled)
    return context


def tracing_constants() -> AbstractContextManager[object]:
    """Undoes jax.ensure_compile_time_eval, for this thread alone."""
    context: AbstractContextManager[object] = module_of("config").eager_constant_folding(False)
    return context


def without_cache_writes() -> AbstractContextManager[object]:
    """The context holds for this thread alone."""
    context: AbstractContextManager[object] = module_of(
        "config"
    ).persistent_cache_min_compile_time_secs(math.inf)
    return context
