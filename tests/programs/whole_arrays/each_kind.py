"""Makes arrays whole by gathering, summing, returning and giving them, and as a constant."""

import jax
import jax.numpy as jnp
import numpy as np
from common import report, spread

jax.distributed.initialize()
x, table = spread(np.ones((512, 256), "f4")), np.random.default_rng(0).random((512, 64), "f4")


def solve(x):
    values = jnp.linalg.eigvals(x.T @ x)
    return jnp.linalg.qr(x)[1].sum() + values.sum() + jnp.sin(x[:, :64] * table).sum()


def order(x):
    return jnp.sort(x[:, :96].ravel())


jax.jit(solve)(x)
jnp.max(jax.jit(order)(x)).block_until_ready()
report()
