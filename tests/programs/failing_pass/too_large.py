"""The pass fails as it does for a program that is too large for protobuf."""

import jax
from common import check_sum, report

from jaxmpi._jax.compiler import rewrite


def refuse(*_, **__):
    raise RuntimeError("Failed to serialize HLO module")


rewrite.rewrite = refuse
jax.distributed.initialize()
check_sum()
report()
