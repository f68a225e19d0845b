"""After some good runs, gives rank 1 a value that fails JAX's check for NaN or infinity."""

import sys

import jax
from common import jitted, rows, spread
from jax import lax

kind, value, good_runs = sys.argv[1:]
jax.config.update(f"jax_debug_{kind}s", True)
jax.distributed.initialize()


def step(v):
    return lax.psum(v, "i") + lax.log(v)


good, bad, step = rows(4) + 1, rows(4) + 1, jitted(step)
bad[1] = int(value)
for x in [*[good] * int(good_runs), bad, good]:
    step(spread(x)).block_until_ready()
