"""Catches Ctrl-C and goes on, and some seconds later rank 1 exits while rank 0 sums."""

import os
import sys
import time

import jax
from common import RANK, check_sum, mapped, rows
from jax import lax

jax.distributed.initialize()
check_sum()
try:
    print("ready", os.getpid())
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(4)
if RANK:
    sys.exit(3)


def squared(v):
    return lax.psum(v.reshape(99, 99) @ v.reshape(99, 99), "i")


mapped(squared, rows(99 * 99)).block_until_ready()
