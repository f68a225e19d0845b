"""Connects five times, alone or at the given address, and prints how many files are open."""

import os
import sys

import jax
from common import RANK

place = (sys.argv[1], 2, RANK) if sys.argv[1:] else ()
counts = []
for _ in range(5):
    jax.distributed.initialize(*place)
    jax.distributed.shutdown()
    counts.append(len(os.listdir("/proc/self/fd")))
print(*counts[1:])
