"""Reports a rank's threads under a quota for the job, and a smaller one for rank 1."""

import jax
from common import RANK, report

from jaxmpi._runtime import rank
from jaxmpi._runtime.resources import cores, quota

cores.allowed = lambda: 2**64 - 1
quota.limits = lambda: {"job": 12.5} | ({"task": 2} if RANK == 1 else {})
jax.distributed.initialize()
report(threads=rank.this_rank.job.node.threads)
