"""Reports the memory beyond its part that a rank takes to gather, save and load in a folder."""

import sys

import jax
from common import RANK, report
from files_common import ENDINGS, sharding
from files_speed import measure

import jaxmpi

jax.distributed.initialize()
columns = sharding(None, "i")
u = jax.jit(lambda: jax.numpy.ones((8192, 12288)), out_shardings=columns)()
u.block_until_ready()
beyond = [measure(lambda: jaxmpi.gather(u))[1] - 384 * (RANK == 0)]
for path in (f"{sys.argv[1]}/u{ending}" for ending in ENDINGS):
    beyond.append(measure(lambda path=path: jaxmpi.save(path, u))[1])
    beyond.append(measure(lambda path=path: jaxmpi.load(path, columns))[1] - 192)
report(beyond=beyond)
