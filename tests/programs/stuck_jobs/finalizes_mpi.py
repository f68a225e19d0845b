"""Finalizes MPI through mpi4py, one rank after the other, and works on for a while."""

import time

import jax
from common import RANK, check_sum, report
from mpi4py import MPI

jax.distributed.initialize()
check_sum()
time.sleep(RANK / 2)
MPI.Finalize()
time.sleep(0.5)
report()
