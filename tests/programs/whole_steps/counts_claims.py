"""All ranks but 0 compile one function, and each reports its claims of the cache's entry."""

import sys
import time

import jax
import numpy as np
from common import RANK, check_sum, report

claims = []


def note(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".claim"):
        claims.append(arguments[0])
        time.sleep(2)


jax.distributed.initialize()
check_sum()
sys.addaudithook(note)
if RANK:
    jax.jit(jax.numpy.tanh)(np.float32(1))
report(claims=len(claims))
