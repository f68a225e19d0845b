"""Sums for ever, in a job with a short heartbeat."""

import jax
from common import check_sum

jax.distributed.initialize(heartbeat_timeout_seconds=4)
check_sum()
print("ready")
while True:
    check_sum()
