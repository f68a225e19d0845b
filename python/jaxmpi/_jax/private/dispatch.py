"""JAX's arrays and compiled functions, as its dispatch sees them."""

import os
import sys
from typing import Any, cast

import jax

from jaxmpi._jax.private.names import module_of

# How JAX's error begins when a process asks for values that it does not have.
SPANS_PROCESSES = "Fetching value for `jax.Array` that spans non-addressable"


def array_type() -> type:
    return cast(type, module_of("array").ArrayImpl)


def cached_values(array: Any) -> Any:
    """The NumPy array that JAX keeps once it has had to copy the values, or None."""
    return array._npy_value


def cache_values(array: Any, values: Any) -> None:
    values.flags.writeable = False
    array._npy_value = values


def only_holder(array: Any) -> Any:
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


def weakly_typed(array: Any, shards: list[Any]) -> Any:
    kind = array.aval.update(weak_type=True)
    return array_type()(kind, array.sharding, shards, committed=True)


def own_folders() -> tuple[str, ...]:
    """Of JAX and jaxmpi: a line in one of these is not the script's."""
    return tuple(package.__path__[0] + os.sep for package in (jax, sys.modules["jaxmpi"]))


def is_donation(copy: Any) -> bool:
    """Of the semantics that device_put passes on, whose enum has changed between releases."""
    return "DONATE" in copy.name
