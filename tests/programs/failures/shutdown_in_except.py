"""Shuts down while it handles an exception, after which rank 1 outlasts JAX's limit."""

import time

import jax
from common import RANK, check_sum, report

jax.distributed.initialize(shutdown_timeout_seconds=3)
check_sum()
report()
try:
    raise ZeroDivisionError
except ZeroDivisionError:
    jax.distributed.shutdown()
time.sleep(6 * RANK)
