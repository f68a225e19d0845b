"""Reports the threads of each BLAS, after it has set the given limit, if there is one."""

import sys

import jax
import threadpoolctl
from common import report

# NumPy's BLAS is loaded by now, and SciPy's is not.
if sys.argv[1:]:
    threadpoolctl.threadpool_limits(int(sys.argv[1]))
jax.distributed.initialize()
import scipy.linalg  # noqa: E402, F401

report(threads=sorted(each["num_threads"] for each in threadpoolctl.threadpool_info()))
