"""Indexes one sharded array by another."""

import jax
import numpy as np
from common import check, report, spread

jax.distributed.initialize()
x, at = np.arange(1 << 18, dtype=np.float32), np.arange(1 << 18, dtype=np.int32)[::-1]
check(jax.jit(lambda x, at: x[at])(spread(x), spread(at)), x[at])
report()
