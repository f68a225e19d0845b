"""Saves arrays of ones and of twos in turn, until it is killed: files_killed.py PATH"""

import os
import sys
from pathlib import Path

import jax
import numpy as np
from files_common import placed, sharding

import jaxmpi

NOISE = np.random.default_rng(0).random((64, 8192), np.float32)

if __name__ == "__main__":
    jax.distributed.initialize()
    path = Path(sys.argv[1])
    arrays = [placed(NOISE + 1, sharding("i")), placed(NOISE + 2, sharding(None, "i"))]
    for turn in range(10**6):
        jaxmpi.save(path, arrays[turn % 2], name=None if path.suffix == ".npy" else "u")
        if turn == 1:
            os.write(1, f"ready {os.getpid()}\n".encode())
