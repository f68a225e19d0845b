"""Sums and sorts without initialize(), and reports whether the sort ran on the shards."""

import jax
import numpy as np
from common import check, check_sum, report, rows, spread

check_sum()
x = rows(1 << 14).ravel()
compiled = jax.jit(jax.numpy.sort, out_shardings=spread(x).sharding).lower(spread(x)).compile()
check(compiled(spread(x)), np.sort(x))
report(on_shards=f"[{x.size}]" not in compiled.as_text())
