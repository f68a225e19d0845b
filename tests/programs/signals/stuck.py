"""Says that it is ready, and then waits for ever in a call that Python cannot interrupt."""

import ctypes
import os

import jax
from common import check_sum

jax.distributed.initialize()
check_sum()
sigwait = ctypes.PyDLL(None).sigwait  # It holds the GIL too.
try:
    print("ready", os.getpid())
    sigwait(bytes(128), ctypes.byref(ctypes.c_int()))
except KeyboardInterrupt:  # It came just before the call.
    sigwait(bytes(128), ctypes.byref(ctypes.c_int()))
