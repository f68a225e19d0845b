"""Sets a handler of SIGTERM before or after initialize(), and saves once it has run."""

import os
import signal
import sys
import time
from pathlib import Path

import jax
from common import RANK, check_sum, report

order, folder = sys.argv[1:]
warned = []
if order == "before":
    signal.signal(signal.SIGTERM, lambda *_: warned.append(1))
jax.distributed.initialize()
if order == "after":
    signal.signal(signal.SIGTERM, lambda *_: warned.append(1))
print("ready", os.getpid())
while not warned:
    time.sleep(0.01)
check_sum()
Path(folder, str(RANK)).write_text("whole")
report()
