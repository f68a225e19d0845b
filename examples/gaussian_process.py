"""Fits a Gaussian process by its likelihood. No rank holds the whole covariance, given a ScaLAPACK.

The number of devices must divide SAMPLES.

mpiexec -n 4 python gaussian_process.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

SAMPLES, STEPS, RATE = 1200, 8, 0.5


def loss(logarithms, x, y):
    """The negative log likelihood of a sample, less a constant."""
    length, noise = jnp.exp(logarithms)
    distances = jnp.sum((x[:, None] - x[None]) ** 2, -1)
    factor = jnp.linalg.cholesky(jnp.exp(-distances / length**2) + noise**2 * jnp.eye(len(x)))
    white = solve_triangular(factor, y, lower=True)
    return jnp.mean(white**2 / 2 + jnp.log(jnp.diag(factor)))


@jax.jit
def step(logarithms, x, y):
    return logarithms - RATE * jax.grad(loss)(logarithms, x, y)


def main():
    random = np.random.default_rng(0)
    x = random.random((SAMPLES, 2), np.float32)
    y = np.sin(6 * x.sum(1)) + 0.3 * random.standard_normal(SAMPLES, np.float32)
    rows = NamedSharding(Mesh(np.array(jax.devices()), "samples"), P("samples"))
    x, y = (jax.make_array_from_callback(a.shape, rows, a.__getitem__) for a in (x, y))
    logarithms = jax.device_put(np.float32([-1, 0]), NamedSharding(rows.mesh, P()))
    for _ in range(STEPS):
        logarithms = step(logarithms, x, y)
    return float(jnp.exp(logarithms[1]))


if __name__ == "__main__":
    jax.distributed.initialize()
    noise = main()
    if jax.process_index() == 0:
        print(f"fitted noise: {noise:.3f}")
