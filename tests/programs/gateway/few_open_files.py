"""Starts a job with room for hardly any more open files."""

import os
import resource

import jax
from common import check_sum, report

hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 2, hard))
jax.distributed.initialize()
check_sum()
report()
