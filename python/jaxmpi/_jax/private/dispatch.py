"""JAX's arrays and compiled functions, as its dispatch sees them."""

import os
import sys
from typing import Any, cast

import jax
import numpy as np

from jaxmpi._jax.private.names import module_of
from jaxmpi._jax.private.protocols import CopySemantics

# How JAX's error begins when a process asks for values that it does not have.
SPANS_PROCESSES = "Fetching value for `jax.Array` that spans non-addressable"


def array_type() -> type:
    return cast(type, module_of("array").ArrayImpl)


def cached_values(array: Any) -> np.ndarray | None:
    """The NumPy array that JAX keeps once it has had to copy the values, or None."""
    result: np.ndarray | None = array._npy_value
    return result


def cache_values(array: Any, values: np.ndarray) -> None:
    values.flags.writeable = False
    array._npy_value = values


def only_holder(array: Any) -> jax.Device | None:
    """The device that has run a callback, if the array is that callback's result; else None.

    JAX calls such an array replicated, though the other devices hold zeros.
    """
    sharding = array.sharding
    if type(sharding).__name__ != "GSPMDSharding":
        return None
    of_xla = sharding._to_xla_hlo_sharding(array.ndim)
    if of_xla.is_replicated() or not of_xla.is_maximal():
        return None
    return sharding._device_assignment[of_xla.tile_assignment_devices()[0]]


def flatten_for_dispatch() -> Any:
    """Its leaves are plain arrays, also for random keys."""
    return module_of("tree_util").dispatch_registry.flatten


def types_of_compiled_functions() -> list[type]:
    native = module_of("lib")._jax
    return [
        getattr(native, name) for name in ("PjitFunction", "PmapFunction") if hasattr(native, name)
    ]


def nan_found() -> Any:
    """The exception at which JAX runs a function again."""
    return module_of("api_util").InternalFloatingPointError


def weakly_typed(array: Any, shards: list[jax.Array]) -> jax.Array:
    kind = array.aval.update(weak_type=True)
    result: jax.Array = array_type()(kind, array.sharding, shards, committed=True)
    return result


def own_folders() -> tuple[str, ...]:
    """Gives the folders of JAX and jaxmpi: a line in one of these is not the script's."""
    return tuple(package.__path__[0] + os.sep for package in (jax, sys.modules["jaxmpi"]))


def is_donation(copy: CopySemantics) -> bool:
    """Goes by the name, as the enum that device_put passes on has changed between releases."""
    return "DONATE" in copy.name
