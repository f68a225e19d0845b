"""The given rank stops itself between two sums."""

import os
import signal
import sys

import jax
from common import RANK, check_sum

import jaxmpi._runtime.job

jaxmpi._runtime.job.REPORT_SECONDS = 3
jax.distributed.initialize(heartbeat_timeout_seconds=6)
check_sum()
if int(sys.argv[1]) == RANK:
    os.kill(os.getpid(), signal.SIGSTOP)
check_sum()
