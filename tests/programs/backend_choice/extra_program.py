"""Rank 0 runs one more program than rank 1."""

import jax
from common import RANK, check_sum, mapped, rows
from jax import lax

jax.distributed.initialize()
if RANK == 0:
    mapped(lambda v: lax.psum(v * v, "i"), rows(5))
check_sum()
