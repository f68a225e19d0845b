"""Each rank feeds its own number into an array that only jaxmpi splits.

Arguments: how the number gets there, and "same" to give all ranks one number.
"""

import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from common import RANK, check, report, spread
from jax import lax

from jaxmpi._jax.operations.sharded import lowering

jax.distributed.initialize()
own = 1 if "same" in sys.argv else 1 + RANK
x = np.random.default_rng(0).integers(0, 1000, 1 << 16, np.int32)


def total(x, factor):
    return (jnp.sort(x) * factor).sum()


def through_a_loop(x, start):
    return total(x, lax.fori_loop(0, 3, lambda _, value: value * value // start, start))


def by_a_branch(x, choice):
    return total(x, lax.cond(choice == 1, lambda: 1, lambda: 2))


def returned_by_a_branch(x, other):
    return lax.cond(x.sum() < 0, lambda: jnp.sort(x), lambda: other)


def choose(x):
    both = jnp.sort(x), jnp.sort(2 * x)
    return both[own - 1].sum() + both[0].min() * both[1].min()


def from_a_shard_map(x):
    factor = jax.shard_map(
        lambda: 1 + lax.axis_index("i") * ("same" not in sys.argv),
        mesh=spread(np.ones(2)).sharding.mesh,
        in_specs=(),
        out_specs=jax.P(),
        check_vma=False,
    )()
    return total(x, factor)


def with_a_failing_rule():
    failing = mock.patch.object(lowering, "replacement", side_effect=KeyError("a bug in a rule"))
    if RANK == 1 or "same" in sys.argv:
        failing.start()
    return jax.jit(lambda x: total(x, 1))(spread(x))


WAYS = {
    "constant": lambda: jax.jit(lambda x: total(x, own))(spread(x)),
    "table": lambda: jax.jit(lambda x: total(x, np.r_[np.ones(len(x) - 1), own].astype("i4")))(
        spread(x)
    ),
    "argument": lambda: jax.jit(total)(spread(x), own),
    "loop": lambda: jax.jit(through_a_loop)(spread(x), own),
    "branch": lambda: jax.jit(by_a_branch)(spread(x), own),
    "choice": lambda: jax.jit(choose)(spread(x)),
    "returned": lambda: jax.jit(returned_by_a_branch)(spread(x), x * own).sum(),
    "shard_map": lambda: jax.jit(from_a_shard_map)(spread(x)),
    "failure": with_a_failing_rule,
}
for way in (each for each in sys.argv[1:] if each != "same"):
    check(WAYS[way](), x.sum(dtype=np.int32))
# A number that feeds nothing of the kind stays each rank's own.
got = jax.jit(lambda x, shift: total(x, 1) + shift + RANK)(spread(x), RANK)
check(got, x.sum(dtype=np.int32) + 2 * RANK)
report()
