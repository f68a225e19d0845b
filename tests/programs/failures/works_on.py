"""Rank 1 works on for longer than any limit after rank 0 has finished."""

import time

import jax
from common import RANK, check_sum, report

jax.distributed.initialize(shutdown_timeout_seconds=1)
check_sum()
time.sleep(5 * RANK)
report()
