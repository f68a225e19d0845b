"""Rank 1 stops itself after a sum, in a job with a short heartbeat."""

import os
import signal
import time

import jax
from common import RANK, check_sum

jax.distributed.initialize(heartbeat_timeout_seconds=4)
check_sum()
if RANK:
    os.kill(os.getpid(), signal.SIGSTOP)
time.sleep(60)
