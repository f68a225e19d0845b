"""Computes without initialize(), and reports what jaxmpi has changed in the process."""

import os
import sys
from pathlib import Path

import jax
import observe
from common import report

assert jax.numpy.arange(4).sum() == 6
assert "libmpi" not in Path("/proc/self/maps").read_text()
assert "jaxmpi._native" not in sys.modules
assert "MPITRAMPOLINE_DELAY_INIT" not in os.environ
report(changed=observe.changes(observe.settings()))
