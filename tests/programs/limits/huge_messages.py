"""Reduces and permutes an array of more than 2 GiB, and checks its last element."""

import jax
import numpy as np
from common import check, mapped, report
from jax import lax

jax.distributed.initialize()


def ends(v):
    huge = lax.optimization_barrier(jax.numpy.broadcast_to(v, (1, 2**31 + 64)))
    moved = lax.ppermute(lax.pmax(huge, "i") * v, "i", [(0, 1), (1, 0)])
    return lax.slice(lax.optimization_barrier(moved), (0, 2**31 + 63), (1, 2**31 + 64))


check(mapped(ends, np.uint8([[2], [3]])), np.uint8([[9], [6]]))
report()
