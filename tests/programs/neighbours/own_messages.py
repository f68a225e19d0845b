"""Awaits any message through mpi4py during a sum, and must get only the script's own."""

import jax
from common import RANK, check_sum, report
from mpi4py import MPI

jax.distributed.initialize()

anything = MPI.COMM_WORLD.irecv()
check_sum()
MPI.COMM_WORLD.send("mine", 1 - RANK)
assert anything.wait() == "mine"
report()
MPI.Finalize()
