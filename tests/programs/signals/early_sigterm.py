"""Rank 1 gets SIGTERM, and all compile or sleep before they first ask JAX about preemption."""

import os
import signal
import sys
import time

import jax
from common import RANK, check_sum, report
from jax.experimental import multihost_utils

from jaxmpi._jax.start import preemption

preemption._KEPT_SECONDS = 3
jax.distributed.initialize()
if RANK:
    os.kill(os.getpid(), signal.SIGTERM)
if sys.argv[1] == "compile":
    jax.jit(lambda: time.sleep(4.5))()
else:
    time.sleep(60)
step = 0
while not multihost_utils.reached_preemption_sync_point(step):
    check_sum()
    step += 1
report()
