"""Gathers a constant that differs between the ranks, in each of several types."""

import jax
import jax.numpy as jnp
import numpy as np
from common import RANK, check, mapped, report, rows
from jax import lax

TYPES = "bool int4 uint8 int32 float8_e5m2 bfloat16 float16 float32 complex64"


def gathering(full, dtype):
    return lambda v: lax.all_gather(full((1, 4), RANK, dtype), "i", axis=1, tiled=True)


jax.distributed.initialize()
for dtype in map(jnp.dtype, TYPES.split()):
    for full in (jnp.full, np.full):
        check(mapped(gathering(full, dtype), rows(1)), np.repeat([0, 1], 4).astype(dtype))
report()
