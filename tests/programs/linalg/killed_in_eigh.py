"""Rank 1 is killed in the middle of a long eigendecomposition."""

import os
import signal
import threading

import jax
import numpy as np
from common import RANK, check_sum, report, spread

jax.distributed.initialize()
large = spread(np.random.default_rng(0).random((6144, 6144), "f4"))
eigh = jax.jit(jax.numpy.linalg.eigh).lower(large).compile()
check_sum()
if RANK:
    threading.Timer(2, os.kill, (os.getpid(), signal.SIGKILL)).start()
jax.block_until_ready(eigh(large))
report()
