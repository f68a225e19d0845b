"""Sums under a JAX that passes for a nightly, and reports why its layouts are unknown."""

import jax
import jaxlib.version
from common import check_sum, report

from jaxmpi._jax.private import trampoline

jax.__version__ = jaxlib.__version__ = jaxlib.version.__version__ = "0.12.2.dev20261201"
jax.distributed.initialize()
check_sum()
report(why=trampoline.why_unknown())
