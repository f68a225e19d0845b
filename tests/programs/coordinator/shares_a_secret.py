"""Two processes meet in the given way once a file appears, and pass each other a secret."""

import os
import sys
import time

import jax
from common import RANK

how, address = sys.argv[1:]
os.chdir(os.environ["HOME"])
if how == "part":
    import mpi4py.MPI  # noqa: F401  The import starts MPI.
if RANK == 2:
    sys.exit()
while RANK and not os.path.exists("go"):
    time.sleep(0.05)
jax.distributed.initialize(*(() if how == "srun" else (address, 2, RANK)))
store = jax._src.distributed.global_state.client
store.key_value_set(str(RANK), "secret")
assert store.blocking_key_value_get(str(1 - RANK), 30_000) == "secret"
