"""Rank 0 comes late to a sum, and each rank reports the processor time that it took."""

import time

import jax
from common import RANK, check_sum, report

import jaxmpi._runtime.job

jaxmpi._runtime.job.REPORT_SECONDS = 2
jax.distributed.initialize()
check_sum()
start = time.process_time()
time.sleep(6 * (RANK == 0))
check_sum()
report(busy=time.process_time() - start)
