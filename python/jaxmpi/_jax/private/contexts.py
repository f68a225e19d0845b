"""Settings of JAX for one thread, and what its releases spell differently."""

import importlib
import math
from typing import Any

import jax

from jaxmpi._jax.private.names import module_of


def using_mesh(mesh: Any) -> Any:
    """A context for this thread alone."""
    return (getattr(jax, "set_mesh", None) or vars(jax.sharding)["use_mesh"])(mesh)


def on_one_device(device: Any) -> Any:
    """The class is deprecated where the function exists."""
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    return (make or jax.sharding.SingleDeviceSharding)(device)


def using_x64(enabled: bool) -> Any:
    """A context for this thread alone."""
    module = "jax" if hasattr(jax, "enable_x64") else "jax.experimental"
    return importlib.import_module(module).enable_x64(enabled)


def tracing_constants() -> Any:
    """A context for this thread alone, which undoes jax.ensure_compile_time_eval."""
    return module_of("config").eager_constant_folding(False)


def without_cache_writes() -> Any:
    """A context for this thread alone."""
    return module_of("config").persistent_cache_min_compile_time_secs(math.inf)
