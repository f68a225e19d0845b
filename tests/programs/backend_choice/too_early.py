"""Uses a backend before it calls initialize()."""

import jax

key = jax.random.key(0)
jax.distributed.initialize()
