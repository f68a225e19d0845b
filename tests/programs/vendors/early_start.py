"""Reports whether MPI started before JAX, and what is left of Cray's setting for GPUs."""

import os

import jax
from common import check_sum, report

from jaxmpi._bootstrap.mpi import vendors

early = []
vendors.make_forks_safe = lambda: early.append(not jax.distributed.is_initialized())
jax.distributed.initialize()
check_sum()
report(early=early, left=os.environ["MPICH_GPU_SUPPORT_ENABLED"])
