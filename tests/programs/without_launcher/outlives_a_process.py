"""Process 1 is killed, and process 0 still uses the coordinator some seconds later."""

import os
import sys
import time

import jax
from common import RANK, report
from jax._src.distributed import global_state

if sys.argv[1] == "srun":
    jax.distributed.initialize()
else:
    jax.distributed.initialize(os.environ["ADDRESS"], int(os.environ["SIZE"]), RANK)

report()


if RANK == 1:
    os.kill(os.getpid(), 9)
time.sleep(3)
global_state.client.key_value_set("still", "here")
os._exit(0)
