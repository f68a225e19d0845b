"""Rank 1 raises or exits, as the argument says, while the other rank calls initialize()."""

import sys
import time

import jax
from common import RANK

if RANK == 1:
    print("failing at", time.time(), flush=True)
    if sys.argv[1] == "raise":
        raise AssertionError("too early")
    time.sleep(2)
    sys.exit(7)
jax.distributed.initialize()
