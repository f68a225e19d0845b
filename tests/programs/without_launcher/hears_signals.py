"""Prints the number of each of the given signals when it comes."""

import os
import signal
import sys
import time

for number in map(int, sys.argv[1:]):
    signal.signal(number, lambda number, _: os.write(1, b"heard %d\n" % number))
os.write(1, b"ready\n")
time.sleep(60)
