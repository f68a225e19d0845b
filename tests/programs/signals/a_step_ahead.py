"""Rank 0 starts a sum alone, and after Ctrl-C takes the given seconds to save a file."""

import os
import sys
import time
from pathlib import Path

import jax
from common import RANK, check_sum, mapped, rows
from jax import lax

seconds, path = sys.argv[1:]
jax.distributed.initialize()
check_sum()
try:
    if RANK == 0:
        mapped(lambda v: lax.psum(v.reshape(99, 99) @ v.reshape(99, 99), "i"), rows(99 * 99))
    print("ready", os.getpid())
    time.sleep(60)
finally:
    if RANK == 0:
        time.sleep(float(seconds))
        Path(path).write_text("saved")
