"""Starts a job after another user has taken the given name, and rank 1 joins late or exits."""

import os
import subprocess
import sys
import time
from pathlib import Path

import jax
from common import RANK, check_sum, report

name, last = sys.argv[1:]


if RANK == 0:
    command = [sys.executable, Path(__file__).with_name("squatter.py"), f"{name}-0-{os.getppid()}"]
    squatter = subprocess.Popen(command, stdin=-1, stdout=-1)
    squatter.stdout.readline()
else:
    time.sleep(3.5)
    if last == "exit":
        sys.exit(5)
jax.distributed.initialize()
check_sum()
report()
