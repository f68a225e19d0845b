"""Makes a million collective calls, and reports its growth once the profile is written."""

import resource

import jax
import numpy as np
from common import jitted, report, spread
from jax import lax

jax.distributed.initialize()


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


loop = jitted(lambda v: lax.fori_loop(0, v[0, 0], lambda _, s: lax.pmax(s, "i"), v))
loop(spread(np.ones((2, 1), "i4"))).block_until_ready()
before = peak()
loop(spread(np.full((2, 1), 10**6, "i4"))).block_until_ready()
backend = jax.config.jax_cpu_collectives_implementation
jax.distributed.shutdown()  # The files are written here.
report(backend=backend, grown=peak() - before)
