"""Says when it begins, runs and ends, so that a test can signal it in each phase."""

import os

import jax
from common import RANK, check_sum

os.write(1, f"{RANK} begins as {os.getpid()}\n".encode())
jax.distributed.initialize(initialization_timeout=10)
check_sum()
os.write(1, b"running\n")
for _ in range(10):
    check_sum()
os.write(1, f"{RANK} ends\n".encode())
