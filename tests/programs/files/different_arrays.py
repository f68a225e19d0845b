"""The ranks gather two arrays, or save them to the given file, in opposite orders."""

import sys

import jax
from common import RANK, rows, spread

import jaxmpi

jax.distributed.initialize()
pair = jax.jit(lambda u: (u + 1, u + 2))(spread(rows(5)))
for u in pair[:: 1 - 2 * RANK]:
    if sys.argv[1] == "gather":
        jaxmpi.gather(u)
    else:
        jaxmpi.save(sys.argv[2], u)
