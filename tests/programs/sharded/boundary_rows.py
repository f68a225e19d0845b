"""Runs a stencil that also sets the first and last row, and compares it with NumPy."""

import jax
import numpy as np
from common import check, report, spread
from jax import lax

jax.distributed.initialize()


def step(_, u):
    return u.at[1:-1].add(u[2:] + u[:-2]).at[0].set(1).at[-1].set(0)


u = np.arange(1200, dtype=np.float32)
got = jax.jit(lambda u: lax.fori_loop(0, 3, step, u))(spread(u.copy()))
for _ in range(3):
    u[1:-1] += u[2:] + u[:-2]
    u[[0, -1]] = 1, 0
check(got, u)
report()
