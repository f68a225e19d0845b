"""Crashes in the given library, whose own handler recovers, and then rank 1 exits."""

import ctypes
import sys

import jax
from common import RANK, check_sum

recovers = ctypes.CDLL(sys.argv[1])
recovers.install()
jax.distributed.initialize()
recovers.touch()
check_sum()
if RANK:
    sys.exit(3)
