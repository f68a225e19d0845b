"""Vmapped while loops give one device's values, and wait for each other only where they must.

It needs four devices.
"""

import jax
import jax.numpy as jnp
import numpy as np
from common import check, report
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi

# Whole numbers, so that no rounding decides a turn. The first rows take the fewest turns.
STARTS = np.linspace(200, 0, 8 * 4).round().reshape(8, 4).astype("f4")


def count_up(y, limit=300):
    return lax.while_loop(lambda y: y < limit, lambda y: y + 1, y)


def with_count(y):
    def step(state):
        return state[0] + 1, state[1] + 1

    turns, y = lax.while_loop(lambda state: jnp.linalg.norm(state[1], 1) < 1200, step, (0, y))
    return y + turns


def nested(y):
    return lax.while_loop(
        lambda y: y[0] < 300, lambda y: y - y[0] + count_up(y[0], y[0] + y[0] % 3 + 1), y
    )


def with_random_steps(y):
    def step(state):
        key, other = jax.random.split(state[0])
        return key, state[1] + jax.random.randint(other, (), 1, 3)

    return lax.while_loop(lambda s: s[1][0] < 300, step, (jax.random.key(y[0].astype(int)), y))[1]


def with_lapack(y):
    def step(y):
        return y + jnp.linalg.cholesky(jnp.eye(4, dtype=y.dtype) * (y[0] >= 0))[0, 0]

    return lax.while_loop(lambda y: y[0] < 300, step, y)


def by_hand(step, state):
    """The loop of a vmap, but for what `step` adds."""
    return lax.while_loop(lambda state: (state[0] < 300).any(), step, state)


def shared_count(y):
    return sum(by_hand(lambda s: (lax.select(s[0] < 300, s[0] + 1, s[0]), s[1] + 1), (y, 0)))


def going_on(y):
    return by_hand(lambda s: (s[0] + 1,), (y,))[0]


def another_test(y):
    return by_hand(lambda s: (lax.select(s[0] < 400, s[0] + 1, s[0]),), (y,))[0]


def coupled(y):
    return by_hand(lambda s: (lax.select(s[0] < 300, s[0] + 1 + s[0].max() % 2, s[0]),), (y,))[0]


def with_callback(y):
    def step(y):
        return y + jax.pure_callback(np.ones_like, y, y, vmap_method="expand_dims")

    return lax.while_loop(lambda y: y[0] < 300, step, y)


def as_in_equinox(y, step=lambda y, _: y + 1, most=1000, active=None, test=lambda y: y[:, 0] < 300):
    """The state is a count of turns, the mask, flags that fall, the values, and their record."""

    def turn(state):
        count, active, flags, y, record = state
        new = step(y, flags)
        put = jax.vmap(
            lambda on, row, y: row.at[y.astype(int) % 5].set(
                lax.select(on, y, row[y.astype(int) % 5])
            )
        )
        flags = jnp.where(active, flags & (new[:, 0] % 7 != 0), flags)
        kept = jnp.where(active[:, None], new, y)
        return count + 1, active & test(new), flags, kept, put(active, record, new[:, 0])

    first = (
        0,
        test(y) if active is None else active,
        y[:, 0] < 1000,
        y,
        jnp.zeros((len(y), 5), y.dtype),
    )
    return lax.while_loop(lambda s: test(s[3]).any() & (s[0] < most), turn, first)


def values_of(state):
    return state[3] + state[4][:, 1:]


def with_falling_flags(y, **options):
    return values_of(as_in_equinox(y, lambda y, flags: y + 1 + 2 * flags.any(), **options))


def with_count_read(y):
    state = as_in_equinox(y)
    return values_of(state) + state[0]


def with_rising_flags(y):
    return values_of(as_in_equinox(y, lambda y, _: y + 1 + (y[:, 0] % 9 == 0).any()))


def with_inner_loop(y):
    def step(y, _):
        limit = y[:, 0] + y[:, 0] % 3 + 1
        return as_in_equinox(y, test=lambda y: y[:, 0] < limit)[3]

    return values_of(as_in_equinox(y, step))


def with_pairs_tested(y):
    """An element that has finished can make its neighbour's test false, which is still active."""

    def test(y):
        return (y[:, 0].reshape(-1, 2) @ jnp.array([[1, 2], [-1, 0]], y.dtype)).ravel() < 500

    return values_of(as_in_equinox(y, test=lambda y: test(y) & (y[:, 0] < 300)))


def with_repeated_flag(y):
    def step(state):
        y, flag = state
        return lax.select(y < 300, y + 1 + jnp.broadcast_to(flag, y.shape).any(), y), flag & True

    return by_hand(step, (y, y[0, 0] > 0))[0]


ROWS = P(("a", "b"))
# The function, its argument's spec, and whether the devices can go their own ways.
CASES = {
    "numbers": (jax.vmap(jax.vmap(count_up)), ROWS, True),
    "two axes": (jax.vmap(jax.vmap(count_up)), P("a", "b"), True),
    "count": (jax.vmap(with_count), ROWS, True),
    "part of the mesh": (jax.vmap(with_count), P("b"), True),
    "uneven": (lambda y: jnp.pad(jax.vmap(with_count)(y[1:]), [(1, 0), (0, 0)]), ROWS, True),
    "summed afterwards": (lambda y: y + jax.vmap(with_count)(y).max(), ROWS, True),
    "nested": (jax.vmap(nested), ROWS, True),
    "random": (jax.vmap(with_random_steps), ROWS, True),
    "lapack": (jax.vmap(with_lapack), ROWS, True),
    "carried mask": (lambda y: values_of(as_in_equinox(y)), ROWS, True),
    "too many turns": (lambda y: values_of(as_in_equinox(y, most=200)), ROWS, True),
    "falling flags": (with_falling_flags, ROWS, True),
    "falling flags, too many turns": (lambda y: with_falling_flags(y, most=200), ROWS, True),
    "carried masks, nested": (with_inner_loop, ROWS, True),
    "repeated flag": (with_repeated_flag, ROWS, True),
    "count read": (with_count_read, ROWS, False),
    "rising flags": (with_rising_flags, ROWS, False),
    "another first mask": (
        lambda y: values_of(as_in_equinox(y + 120, active=y[:, 0] < 999)),
        ROWS,
        False,
    ),
    "pairs tested": (with_pairs_tested, ROWS, False),
    "split elements": (jax.vmap(with_count), P("a", "b"), False),
    "shared count": (shared_count, ROWS, False),
    "going on": (going_on, ROWS, False),
    "another test": (another_test, ROWS, False),
    "coupled": (coupled, ROWS, False),
    "callback": (jax.vmap(with_callback), ROWS, False),
}


def calls():
    return sum(each["calls"] for each in jaxmpi.info()["traffic"].values())


jax.distributed.initialize()
mesh, wrong = Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b")), {}
for name, (function, spec, is_independent) in CASES.items():
    sharding = NamedSharding(mesh, spec)
    starts = jax.make_array_from_callback(STARTS.shape, sharding, STARTS.__getitem__)
    expected, before = np.asarray(jax.jit(function)(STARTS)), calls()
    check(jax.jit(function, out_shardings=sharding)(starts), expected)
    if (calls() - before < 50) != is_independent:
        wrong[name] = calls() - before
report(wrong=wrong)
