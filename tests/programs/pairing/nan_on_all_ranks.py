"""Takes the root of a negative sum, with JAX's check for NaN on."""

import jax
from common import rows, spread
from jax import lax

jax.config.update("jax_debug_nans", True)
jax.distributed.initialize()
jax.jit(lambda v: lax.sqrt(-v.sum()))(spread(rows(4)))
