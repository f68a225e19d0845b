"""Reports what share of an array a device holds while it sums a tridiagonal solution."""

import jax
import numpy as np
from common import report, spread
from jax import lax

jax.distributed.initialize()
d = spread(np.ones(1 << 23, "f4"))
total = jax.jit(lambda d: lax.linalg.tridiagonal_solve(d, 4 * d, d, d[:, None]).sum())
report(held=total.lower(d).compile().memory_analysis().temp_size_in_bytes / d.nbytes)
