"""Reports whether the LU of a large matrix with an infinity is all NaN."""

import jax
import jax.numpy as jnp
import numpy as np
from common import report, spread
from jax import lax

jax.distributed.initialize()
ones = spread(np.r_[np.inf, np.ones(16385)].astype("f4"))  # Its square is over 1 GiB.
lu = jax.jit(lambda v: jnp.isnan(lax.linalg.lu(v[:, None] * jnp.eye(len(v)))[0]).all())
report(all_nan=bool(lu(ones)))
