"""The given task fails in the given way after a sum, while the others sleep."""

import os
import signal
import sys
import time

import jax
from common import RANK, check_sum

jax.distributed.initialize()
check_sum()
print(time.time())
if int(sys.argv[1]) == RANK:
    match sys.argv[2]:
        case "exit":
            sys.exit(3)
        case "raise":
            raise ZeroDivisionError
        case "fork and die":
            if os.fork() == 0:
                time.sleep(2)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
time.sleep(100)
