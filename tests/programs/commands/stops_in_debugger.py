"""Prints a line to each stream, and then stops in the debugger."""

import os  # noqa: F401  The test uses it in the debugger.
import sys

import jax
from common import RANK, check_sum

jax.distributed.initialize()
print("out", RANK)
print("err", RANK, file=sys.stderr)
breakpoint()
check_sum()
