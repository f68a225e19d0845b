"""Makes an array whole for each of eight causes, each of another size."""

import jax
import jax.numpy as jnp
import numpy as np
from common import report, spread
from jax import lax

jax.distributed.initialize()


def run(function, kib, *others):
    x = spread(np.ones((kib, 256), "f4"))
    jax.block_until_ready(jax.jit(function)(x, *others))


def show(x):
    jax.debug.callback(print, x)


run(lambda x: lax.cond(x.sum() < 0, show, lambda x: None, x), 1024)
run(lambda x: jnp.sin(jax.pure_callback(lambda: np.ones(x.shape, "f4"), x) * x.sum()).sum(), 512)
run(lambda x: jax.debug.callback(lambda _: None, x), 448)
run(lambda x, at: jnp.sin(x[at]).sum(), 2048, np.arange(384))
run(lambda x, at: x.at[at].add(x), 320, spread(np.arange(320)))
run(lambda x: x[1:] - x[:-1], 256)
run(lambda x: jnp.sin(x[:, :192].T @ x).sum(), 16)
run(lambda x: jnp.linalg.eigvals(x[:, :176]), 176)
report()
