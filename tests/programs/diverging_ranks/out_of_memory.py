"""Rank 1 has no memory for a step, after which the ranks end or sum, as the argument says."""

import resource
import sys
from pathlib import Path

import jax.numpy as jnp
from common import RANK, jitted, spread
from energies import check_energy, start
from jax import lax

x = start()


def big(v):
    return jnp.tile(v, (1, 1 << 18)) + lax.iota("f4", 1 << 27)


step = jitted(lambda v: lax.psum(big(v), "i")[:, :: 1 << 18]).lower(spread(x)).compile()
if RANK == 1:
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20),) * 2)
result = step(spread(x))
if RANK == 0:
    result.block_until_ready()
if sys.argv[1] == "sum":
    check_energy()
