"""Prints the folders in which the gateway on the given host offers the key."""

import json
import os
import sys
import time

from jaxmpi._bootstrap import beacon

while not (heard := beacon.hear(sys.argv[1], 5010, 10, "KEY\r\n\r\n")):
    time.sleep(0.1)
print(*map(os.path.dirname, json.loads(heard.removeprefix("jaxmpi "))["files"]))
