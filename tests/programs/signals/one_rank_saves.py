"""After Ctrl-C, rank 0 takes the given seconds to save a file, while the others stop."""

import os
import sys
import time

import jax
from common import RANK, check_sum

seconds, path, ending = sys.argv[1:]
jax.distributed.initialize()
check_sum()
try:
    print("ready", os.getpid())
    time.sleep(60)
except KeyboardInterrupt:
    if RANK:
        if ending == "raise":
            raise
        sys.exit(3)
    time.sleep(float(seconds))
    left_open = open(path, "w")  # noqa: SIM115
    left_open.write("saved")
