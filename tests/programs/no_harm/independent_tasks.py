"""Rank 0 raises, rank 1 exits from a job of its own, and rank 2 outlives them in no job."""

import sys
import time
from pathlib import Path

import jax
import observe
from common import RANK, check_sum, report

assert RANK != 0, "diverged"
if RANK == 1:
    jax.distributed.initialize(num_processes=1)
    check_sum()
    sys.exit(4)
time.sleep(4)
assert jax.device_count() == 1
assert "libmpi" not in Path("/proc/self/maps").read_text()
assert not sys.stdout.line_buffering
report(changed=observe.changes(observe.settings()))
