"""What the tests' scripts start with. It imports JAX but does not use it."""

import json
import os
import signal
import sys
import time

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

__all__ = ["RANK", "check", "check_sum", "jitted", "mapped", "report", "rows", "spread"]
__all__ += ["P", "jax", "lax", "np", "os", "set_mesh", "signal", "sys", "time"]

# These have moved between releases.
set_mesh = getattr(jax, "set_mesh", None) or getattr(jax.sharding, "use_mesh", None)
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64

RANK = int(next(filter(None, map(os.environ.get, ("PMI_RANK", "PMIX_RANK", "SLURM_PROCID"))), 0))


def rows(width, dtype=np.float32, count=None):
    count = count or jax.device_count()
    return (np.arange(count * width).reshape(count, width) * 5 % 11).astype(dtype)


def _mesh(devices):
    return Mesh(np.array(jax.devices() if devices is None else devices), "i")


def spread(array, devices=None):
    sharding = NamedSharding(_mesh(devices), P("i"))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def jitted(function, devices=None):
    specs = {"in_specs": P("i"), "out_specs": P("i")}
    return jax.jit(jax.shard_map(function, mesh=_mesh(devices), check_vma=False, **specs))


def mapped(function, array, devices=None):
    """Applies `function` to one row of `array` on each device."""
    return jitted(function, devices)(spread(array, devices))


def check(got, want):
    """The same type and values. A single row of `want` is for every device."""
    want = np.broadcast_to(want, got.shape)
    assert got.dtype == want.dtype, f"got {got.dtype}, not {want.dtype}"
    assert got.addressable_shards
    for shard in got.addressable_shards:
        pair = [np.asarray(shard.data), want[shard.index]]
        # NumPy cannot tell NaN in the types that ml_dtypes adds. They fit a double.
        if got.dtype.type.__module__ == "ml_dtypes":
            pair = [array.astype(np.float64) for array in pair]
        np.testing.assert_array_equal(*pair)


def check_sum(width=5):
    check(mapped(lambda v: lax.psum(v, "i"), rows(width)), rows(width).sum(0))


def report(**facts):
    import jaxmpi

    os.write(1, f"REPORT {json.dumps(jaxmpi.info() | facts)}\n".encode())
