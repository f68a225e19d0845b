"""Expects right eigenvalues from the library's first call, and NaN from its second."""

import jax
import numpy as np
from common import check, report, spread

jax.config.update("jax_enable_x64", True)
jax.distributed.initialize()
a = np.diag(np.arange(512.0))
check(jax.numpy.linalg.eigvalsh(spread(a)).round(), np.arange(512.0))
check(jax.numpy.linalg.eigvalsh(spread(a)), np.nan)
report()
