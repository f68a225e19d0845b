"""One rank of the job that start_counts.py watches. It is patient, as the job is traced."""

import os

import jax
from common import check_sum, report

jax.distributed.initialize(heartbeat_timeout_seconds=3600, initialization_timeout=3600)
check_sum()
report(descriptors=len(os.listdir("/proc/self/fd")))
