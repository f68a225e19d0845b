"""Meets one other process at ADDRESS, from the given folder, after rank 0's given command."""

import os
import sys

import jax
from common import RANK

if len(sys.argv) > 2 and RANK == 0:
    os.system(sys.argv[2])
if len(sys.argv) > 1:
    os.chdir(sys.argv[1])
jax.distributed.initialize(os.environ["ADDRESS"], 2, RANK, initialization_timeout=20)
store = jax._src.distributed.global_state.client
store.key_value_set(str(RANK), "here")
assert store.blocking_key_value_get(str(1 - RANK), 30_000) == "here"
