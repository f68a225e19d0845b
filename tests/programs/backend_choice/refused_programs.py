"""Reports the errors for four programs that reduced mode cannot run."""

import jax
from common import check, check_sum, jitted, mapped, report, rows, spread
from jax import lax

import jaxmpi

jax.distributed.initialize()
x, refusals = rows(2), []


def within(*groups):
    return jitted(lambda v: lax.psum(v, "i", axis_index_groups=groups)).lower(spread(x))


check(within([0, 1], [2, 3]).compile()(spread(x)), x.reshape(2, 2, 2).sum(1).repeat(2, 0))
within([0, 2], [1, 3]).compile()


def huge(v):
    return lax.psum(jax.numpy.tile(v, (1, 1 << 28)), "i")


for attempt in (
    within([0, 1], [3, 2]).compile,
    lambda: mapped(lambda v: lax.psum(v, "i"), x[:3], jax.devices()[:3]),
    jitted(lambda v: lax.psum(v, "i")).lower(spread(x.astype("f2"))).compile,
    jitted(huge).lower(spread(x)).compile,
):
    try:
        attempt()
    except (jaxmpi.Error, ValueError) as error:
        refusals.append(str(error))
check_sum()
report(refusals=refusals)
