"""Sums under a real PMI server, behind another launcher's variables.

Arguments: what else to do, the MPI library, and the variables, with {0} for the rank.
"""

import os
import sys

import jax
from common import RANK, check_sum, report

way, library, *variables = sys.argv[1:]
del os.environ["MPI_LOCALRANKID"]
os.environ.update(pair.format(RANK).split("=") for pair in variables)
os.environ["JAXMPI_LIBRARY"] = "/gone" if RANK and way == "lose the library" else library
early = []
if way == "watch the start":
    from jaxmpi._bootstrap.mpi import vendors

    vendors.make_forks_safe = lambda: early.append(not jax.distributed.is_initialized())
jax.distributed.initialize()
check_sum()
report(early=early)
