"""Sums, and checks that neither jaxmpi nor mpi4py took part in the start."""

import sys

import jax
from common import check_sum, report

jax.distributed.initialize()
check_sum()
report()
assert not {"jaxmpi._runtime.job", "mpi4py"} & set(sys.modules)
