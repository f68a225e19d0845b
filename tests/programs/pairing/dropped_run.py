"""A callback fails on rank 1 in the given one of eight runs that are all in flight."""

import contextlib
import logging
import sys
import time

import jax
from common import RANK, check, jitted, rows, spread
from jax import lax

logging.disable()
jax.distributed.initialize()


def gate(v):
    time.sleep(0.1)
    assert RANK == 0 or v[0, 1] != 5 * int(sys.argv[1]) + 1e6
    return v


late = jitted(lambda v: lax.fori_loop(0, 50_000, lambda _, v: abs(v), v))
load = jitted(lambda v: jax.pure_callback(gate, v, v))
step, x = jitted(lambda v: lax.psum(v * 2, "i")), rows(4000) * 0 + 5
results = [step(load(late(spread(x * turn + 1e6)))) for turn in range(8)]
for turn, got in enumerate(results):
    with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):
        check(got, 4 * (x[0] * turn + 1e6))
