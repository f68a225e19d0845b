"""Connects three times, and rank 0 shuts down twice under an exception that it survives."""

import jax
from common import RANK, check_sum, report

for _ in range(2):
    jax.distributed.initialize()
    try:
        if RANK == 0:
            raise ZeroDivisionError
        jax.distributed.shutdown()
    except ZeroDivisionError:
        jax.distributed.shutdown()
jax.distributed.initialize()
check_sum()
report()
