"""Sums until JAX gives notice of preemption, and reports the step at which it did."""

import os

import jax
from common import check_sum, report
from jax.experimental.multihost_utils import reached_preemption_sync_point

jax.distributed.initialize()
step = 0
while not reached_preemption_sync_point(step):
    check_sum()
    if step == 0:
        print("ready", os.getpid())
    step += 1
report(step=step)
