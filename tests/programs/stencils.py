"""Seeded random stencils give one device's bits. Arguments: the first and the last seed.

It needs six devices.
"""

import functools
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from common import check, report
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi
from jaxmpi._jax.operations.sharded import stencils

SHAPES = [(3600,), (120, 96), (12, 960), (48, 30, 24)]
SPECS = [P(("a", "b")), P("a", "b"), P(None, ("b", "a")), P("b")]


def random_stencil(seed, random, shape):
    """Its values are small whole numbers, so that no rounding differs."""
    margins = [random.integers(0, 3 if size > 20 else 2, 2) for size in shape]
    sizes = [size - sum(each) for size, each in zip(shape, margins, strict=True)]

    def window():
        starts = [
            int(random.integers(size - rows + 1)) for size, rows in zip(shape, sizes, strict=True)
        ]
        return tuple(slice(start, start + rows) for start, rows in zip(starts, sizes, strict=True))

    own, *others = (window() for _ in range(5))
    kind, extra = random.choice(["set", "add", "max", "multiply", "update"]), random.integers(5)

    def step(u, v):
        shared = u[others[0]] + v[others[1]]
        inner = (shared - u[others[2]]) * shared
        if extra == 0:
            inner += jnp.arange(shape[0])[others[3][0]].reshape(-1, *[1] * (u.ndim - 1))
        if extra == 1:
            inner = jnp.where(v[others[3]] > 1, inner // u[own], jnp.flip(inner, -1))
        if extra == 2:
            u = u + shared.max()
        if extra == 3:
            inner = u[others[3]]
        inner = (inner % 5 + 1).astype(u.dtype)
        if seed % 3 == 0:  # Stock JAX replicates what is written into zeros.
            u = jnp.ones_like(u)
        if kind == "update":
            return lax.dynamic_update_slice(u, inner, [each.start for each in own])
        return getattr(u.at[own], kind)(inner)

    return step


def run(seed):
    random = np.random.default_rng(seed)
    shape, spec = SHAPES[random.integers(4)], SPECS[random.integers(4)]
    spec = spec if len(spec) <= len(shape) else SPECS[0]
    cut = int(random.integers(5) == 0) * (shape[0] > 12)  # The devices then do not divide it.
    first, second = (random_stencil(seed, random, (shape[0] - cut, *shape[1:])) for _ in "12")
    turns, dtype = random.integers(1, 3), random.choice(["f4", "i4"])

    def function(u, v):
        steps = functools.partial(lambda v, _, u: second(first(u, v), u) % 7 + 1, v[cut:])
        u = steps(0, u[cut:]) if turns == 1 else lax.fori_loop(0, 2, steps, u[cut:])
        return jnp.pad(u, [(cut, 0), *[(0, 0)] * (u.ndim - 1)])

    sharding = NamedSharding(Mesh(np.reshape(jax.devices(), (2, 3)), ("a", "b")), spec)
    arrays = [random.integers(1, 4, shape).astype(dtype) for _ in "uv"]
    shardings = sharding, NamedSharding(sharding.mesh, P() if seed % 4 == 0 else spec)
    placed = jax.device_put(arrays, list(shardings))
    check(
        jax.jit(function, out_shardings=sharding)(*placed), np.asarray(jax.jit(function)(*arrays))
    )


def mean_into(target, u):
    return target.at[1:-1, 1:-1].set((u[2:, 1:-1] + u[:-2, 1:-1] + u[2:, 2:] + u[1:-1, :-2]) / 4)


def on_rows(shape):
    rows = NamedSharding(Mesh(np.array(jax.devices()), "i"), P("i"))
    return jax.make_array_from_callback(shape, rows, np.ones(shape, "f4").__getitem__)


def halos_in(sweep):
    u, sweep = on_rows((600, 512)), jax.jit(sweep)
    sweep(u).block_until_ready()
    before = jaxmpi.info()["traffic"]["shared_memory"]["bytes"]
    sweep(u).block_until_ready()
    sent = jaxmpi.info()["traffic"]["shared_memory"]["bytes"] - before
    return sent / (2 * 512 * 4 * jax.local_device_count())  # A row counts as given and as taken.


def looked_up(u):
    """Left in shards, the table would take a sum of each result, and not one gather."""
    return mean_into(jnp.zeros_like(u), u)[np.arange(2400) * 7 % 600]


def returned_as_in_stock_jax():
    """Scripts read such a result on every rank."""
    sweep = jax.jit(lambda u: mean_into(jnp.zeros_like(u), u) * 2)
    return all(sweep(on_rows((rows, 512))).is_fully_replicated for rows in (600, 12_000))


jax.distributed.initialize()
with mock.patch.object(stencils, "rewrite", wraps=stencils.rewrite) as rewrite:
    for seed in range(*map(int, sys.argv[1:])):
        try:
            run(seed)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
report(
    rewritten=rewrite.call_count,
    halos=halos_in(lambda u: mean_into(u, u)),
    halos_through_zeros=halos_in(lambda u: mean_into(u, mean_into(jnp.zeros_like(u), u))),
    rows_for_look_up=halos_in(looked_up),
    returned_as_in_stock_jax=returned_as_in_stock_jax(),
)
