"""Rank 1 ends in the way that the argument names, while the others wait for it in a sum."""

import atexit
import ctypes
import os
import signal
import sys
import threading
import time

import jax
import numpy as np
from common import RANK, check, check_sum, mapped, rows
from jax import lax

jax.distributed.initialize()
print("said by", RANK)
check_sum()
if RANK == 1:
    print("failing at", time.time())
    match sys.argv[1]:
        case "raise":
            raise KeyError("lost")
        case "exit":
            sys.exit(3)
        case "exit with a message":
            raise SystemExit("no data")
        case "exit at once":
            os._exit(4)
        case "finish at once":
            os._exit(0)
        case "divide by zero":
            raise ZeroDivisionError
        case "crash":
            ctypes.string_at(0)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "finish":
            pass
        case "sleep":
            time.sleep(99)
        case "raise beside a thread":
            threading.Timer(99, int).start()
            raise ZeroDivisionError
        case "raise with a hook":
            sys.excepthook = lambda *_: print("hooked")
            raise ZeroDivisionError
        case "raise with an open file":
            log = open(sys.argv[2], "w")  # noqa: SIM115
            log.write("kept")
            raise ZeroDivisionError
        case "raise, then shut down":
            try:
                raise ZeroDivisionError
            finally:
                jax.distributed.shutdown()
        case "exit, then shut down":
            try:
                sys.exit(3)
            finally:
                jax.distributed.shutdown()
        case "shut down, then exit":
            jax.distributed.shutdown()
            sys.exit(3)
        case "shut down at exit":
            atexit.register(jax.distributed.shutdown)
            sys.exit(3)
        case "another length":
            check_sum(6)
        case "another type":
            check(mapped(lambda v: lax.psum(v, "i"), rows(5, "i4")), np.int32(0))
        case "another operator":
            check(mapped(lambda v: lax.pmax(v, "i"), rows(5)), np.float32(0))
        case "another kind":
            check(mapped(lambda v: lax.all_gather(v, "i"), rows(5)), np.float32(0))
        case unknown:
            raise ValueError(unknown)
else:
    check_sum()
