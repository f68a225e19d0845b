"""Moves an array from two ranks to two others, and reports how many MiB a rank grew by."""

import resource

import jax
import numpy as np
from common import RANK, check, report
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.distributed.initialize()
source = NamedSharding(Mesh(jax.devices()[:2], "i"), P("i"))
target = NamedSharding(Mesh(jax.devices()[2:], "i"), P(None, "i"))


def cut(side):
    def count():
        return lax.iota("i4", side * side).reshape(side, side)

    x = jax.jit(count, out_shardings=source)().block_until_ready()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    y = jax.device_put(x, target).block_until_ready()
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    if RANK > 1:
        check(y, np.arange(side * side, dtype="i4").reshape(side, side))
    return grown >> 10


cut(4)
report(grown=cut(8192))
