"""Adds to a sharded array a replicated one that a pad shifts."""

import jax
import numpy as np
from common import check, report, spread
from jax import lax
from jax.sharding import PartitionSpec as P

jax.distributed.initialize()
u = spread(np.zeros((12, 5), "i4"))
for length, ends in [(12, (-1, 1)), (12, (2, -2)), (15, (-3, 0)), (11, (-1, 2))]:
    v = np.arange(1, 5 * length + 1, dtype="i4").reshape(-1, 5)
    shift = jax.jit(lambda u, v, ends=ends: u + lax.pad(v, 0, [(*ends, 0), (0, 0, 0)]))
    whole = jax.device_put(v, jax.NamedSharding(u.sharding.mesh, P()))
    check(shift(u, whole), np.pad(v, [(3, 3), (0, 0)])[3 - ends[0] :][:12])
report()
