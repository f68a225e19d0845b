"""The pass fails on rank 1, in the way that the argument names."""

import sys

import jax
from common import RANK, check_sum, report

from jaxmpi._jax.compiler import rewrite

FAULTS = {
    "returns_no_program": lambda *_, **__: rewrite.Rewritten(b"no program"),
    "raises": lambda *_, **__: 1 / 0,
    "exits": lambda *_, **__: sys.exit(7),
}

if RANK == 1:
    rewrite.rewrite = FAULTS[sys.argv[1]]
jax.distributed.initialize()
check_sum()
report()
