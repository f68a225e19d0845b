"""Asks MPI for serialized threads, and reports the level that it got."""

import jax
from common import check_sum, report

from jaxmpi._bootstrap.mpi import vendors
from jaxmpi._runtime.rank import this_rank

vendors.Vendor.thread_level = lambda _: "serialized"
jax.distributed.initialize()
check_sum()
report(level=this_rank.job.mpi.library.thread_level())
