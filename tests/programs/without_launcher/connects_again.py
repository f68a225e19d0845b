"""Connects three times, the last time with the process ids swapped."""

import os
import time

import jax
from common import RANK, check_sum, report


def connect(process):
    jax.distributed.initialize(os.environ["ADDRESS"], int(os.environ["SIZE"]), process)


connect(RANK)
jax.distributed.shutdown()
connect(RANK)
report()
jax.distributed.shutdown()
time.sleep(1)
connect(1 - RANK)
check_sum()
report()
