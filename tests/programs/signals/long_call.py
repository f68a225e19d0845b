"""Catches a Ctrl-C that comes during one call of the given seconds, and then sums."""

import hashlib
import os
import sys
import time

import jax
from common import check_sum, report

jax.distributed.initialize()
check_sum()
start = time.monotonic()
hashlib.pbkdf2_hmac("sha256", b"", b"", 10**5)
rounds = int(10**5 * float(sys.argv[1]) / (time.monotonic() - start))
try:
    print("ready", os.getpid())
    hashlib.pbkdf2_hmac("sha256", b"", b"", rounds)
except KeyboardInterrupt:
    check_sum()
    report()
