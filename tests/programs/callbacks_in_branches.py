"""A callback in one branch leaves the other's result sharded, and both give NumPy's values.

Arguments: the names of cases, or none for all. Its arrays have to count as large.
"""

import functools
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import P, check, report, spread
from jax import lax
from jax.experimental import io_callback
from jax.sharding import Mesh, NamedSharding

X = (np.arange(1 << 17, dtype=np.float32) % 1009).reshape(-1, 32)
seen = []


def like(arrays):
    return jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), arrays)


def reverse(arrays):
    return jax.tree.map(lambda each: np.asarray(each)[::-1], arrays)


def made(u, is_taken):
    return lax.cond(is_taken, lambda: jax.pure_callback(lambda: X, like(u)), lambda: u)


def passed(u, is_taken, call=jax.pure_callback):
    return lax.cond(is_taken, lambda: call(reverse, like(u), u), lambda: u)


def printed(u, is_taken):
    def show():
        jax.debug.callback(lambda whole: seen.append(whole.shape), u)
        return u + 1

    return lax.cond(is_taken, show, lambda: u)


def as_in_equinox(u, is_taken):
    """One callback hands a tree of arrays to a second, inside a function of its own."""
    tree = u, u.sum(1), u.max()

    def fail():
        first = jax.pure_callback(lambda: (X, X[:, 0], X[0, 0]), like(tree))
        return jax.pure_callback(lambda each: each, like(tree), first)

    rows, sums, greatest = jax.jit(lambda: lax.cond(is_taken, fail, lambda: tree))()
    return rows + sums[:, None] + greatest


def in_a_loop(u, is_taken):
    return lax.fori_loop(0, 3, lambda turn, u: passed(u + 1, is_taken & (turn == 1)), u)


def nested(u, is_taken):
    branches = [lambda: u, lambda: u + made(u, is_taken), lambda: -u]
    return lax.switch(is_taken.astype(int), branches)


def between_sorts(u, is_taken):
    return jnp.cumsum(passed(jnp.sort(u.ravel()), is_taken) > 500).reshape(u.shape).astype("f4")


def counts(x):
    return np.cumsum(x > 500).reshape(X.shape).astype("f4")


# A function, and its values when the callback's branch is not taken and when it is.
CASES = {
    "made": (lambda u, is_taken: made(u + 1, is_taken), X + 1, X),
    "passed": (passed, X, X[::-1]),
    "io_callback": (functools.partial(passed, call=io_callback), X, X[::-1]),
    "printed": (printed, X, X + 1),
    "equinox": (as_in_equinox, X + X.sum(1)[:, None] + X.max(), X + X[:, :1] + X[0, 0]),
    "loop": (in_a_loop, X + 3, X[::-1] + 3),
    "nested": (nested, X, 2 * X),
    "sorts": (between_sorts, counts(np.sort(X, None)), counts(np.sort(X, None)[::-1])),
}


def is_whole_outside_branches_with_callbacks(compiled):
    """Whether any computation that a run without callbacks reaches has an array of X's size."""
    found = re.findall(r"^(ENTRY )?(%\S+) .*\{\n((?:  .*\n)*)\}", compiled.as_text(), re.MULTILINE)
    bodies = {name: body for _, name, body in found}
    reached = [name for is_entry, name, _ in found if is_entry]
    for name in reached:
        called = [each for each in re.findall(r"%[\w.-]+", bodies[name]) if each in bodies]
        # XLA asks for the device's number to run a callback on one device.
        reached += [e for e in called if not re.search(r"true_computation=", bodies[e])]
    return any(re.search(rf"f32\[({X.size}|{len(X)},32)\]", bodies[each]) for each in reached)


def run(name, x, *, asks_for_shards):
    function, *values = CASES[name]
    jitted = jax.jit(function, out_shardings=x.sharding if asks_for_shards else None)
    compiled = jitted.lower(x, False).compile()
    for is_taken, want in zip((False, True), values, strict=True):
        check(compiled(x, is_taken), want)
    is_returned_whole = compiled.output_shardings.is_fully_replicated
    return is_returned_whole or is_whole_outside_branches_with_callbacks(compiled)


def on_two_axes():
    sharding = NamedSharding(Mesh(np.reshape(jax.devices(), (2, -1)), ("a", "b")), P("a", "b"))
    return jax.make_array_from_callback(X.shape, sharding, X.__getitem__)


jax.distributed.initialize()
names = sys.argv[1:] or CASES
whole = [name for name in names if run(name, spread(X), asks_for_shards=True)]
whole += [name for name in names if name != "sorts" and run(name, spread(X), asks_for_shards=False)]
whole += ["two axes"] * run("loop", on_two_axes(), asks_for_shards=False)
jax.effects_barrier()
assert set(seen) <= {X.shape}
report(whole=whole)
