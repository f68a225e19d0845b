"""Solves with a matrix that is sharded only because jaxmpi has put a constraint on it."""

import jax
import jax.numpy as jnp
import numpy as np
from common import report, spread

jax.distributed.initialize()
random = np.random.default_rng(0)
x, y = (
    random.standard_normal((2048, 1024), np.float32) / 64,
    random.standard_normal(2048, np.float32),
)


def fit(xp, x, y):
    return xp.linalg.solve(x.T @ x + xp.eye(1024, dtype=np.float32), y @ x)


program = jax.jit(fit, static_argnums=0).lower(jnp, spread(x), spread(y)).compile()
np.testing.assert_allclose(program(spread(x), spread(y)), fit(np, x, y), atol=1e-4)
report(has_lapack="lapack_" in program.as_text())
