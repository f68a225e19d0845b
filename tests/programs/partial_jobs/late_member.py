"""Two ranks form a job after the third has ended, and report the error of a second one."""

import sys
import time

import jax
from common import RANK, report
from mpi4py import MPI

import jaxmpi

pair = MPI.COMM_WORLD.Split(RANK // 2)
if RANK == 2:
    sys.exit()
time.sleep(3 * RANK)
jaxmpi.initialize(pair)
jax.distributed.shutdown()
try:
    jaxmpi.initialize(pair)
except jaxmpi.Error as error:
    report(backend="mpi", error=str(error))
