"""Reports its threads, and then holds the GIL until the given file appears."""

import ctypes
import glob
import sys
from pathlib import Path

import jax
from common import check_sum, report

jax.distributed.initialize()
check_sum()
names = [Path(path).read_text().strip() for path in glob.glob("/proc/self/task/*/comm")]
ours = [name for name in names if "jaxmpi" in name]
report(native=ours, python=len(sys._current_frames()))
print("stuck", flush=True)
ctypes.PyDLL(None).system(f"until test -e {sys.argv[1]}; do sleep 0.1; done".encode())
