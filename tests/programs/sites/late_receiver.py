"""Rank 0 sends in a long loop while rank 1 waits for rank 2, and each reports its growth."""

import resource
import time

import jax
import numpy as np
from common import RANK, check, jitted, report, spread
from jax import lax

jax.distributed.initialize()


def collect(_, v):
    return v + lax.ppermute(v, "i", [(0, 1)]) - lax.ppermute(v, "i", [(2, 1)])


def loop(v):
    late = jax.pure_callback(lambda: np.float32(time.sleep(3 * (RANK == 2)) or 0), v[0, 0])
    return lax.fori_loop(0, 15_000, collect, v + late)


x = np.ones((3, 2048), "f4")
run = jitted(lambda v: loop(lax.psum(v, "i"))).lower(spread(x)).compile()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
check(run(spread(x)), 3 * x)
report(grown=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before >> 10)
