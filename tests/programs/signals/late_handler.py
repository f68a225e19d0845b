"""Rank 0 saves a file in a handler of SIGINT that it sets after initialize()."""

import os
import signal
import sys
import time
from pathlib import Path

import jax
from common import RANK, check_sum

seconds, path = sys.argv[1:]
jax.distributed.initialize()
check_sum()


def save(*_):
    time.sleep(float(seconds))
    Path(path).write_text("saved")
    sys.exit()


if RANK == 0:
    signal.signal(signal.SIGINT, save)
print("ready", os.getpid())
time.sleep(60)
