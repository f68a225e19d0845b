"""Runs tridiagonal solves whose rows or right-hand sides are sharded.

    lax.linalg.tridiagonal_solve(below, diagonal, above, b)  # The rows of b are sharded.

    before:  x = own_rows(solve(all_gather(diagonals), all_gather(b)))

Either each device gets some systems of a batch, or some columns of b with all of the diagonals:

    after:   x = all_to_all(solve(all_gather(diagonals), all_to_all(b)))

Or the rows stay where they are, and the devices take turns:

    after:   from the first device to the last: eliminate in its rows, and hand on the last row
             from the last device to the first: substitute in its rows, and hand on its unknowns

That is no faster than one device, but it has LAPACK's pivots, which a solve of each device's rows
by themselves would not have.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._jax.operations.sharded import costs, resharding, scalapack, shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, Ties, register
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes, Spec


def _plans(site: Site) -> Iterator[Plan]:
    b = site.operands[3]
    split, rows = b if b.axes else site.results[3], b.shape[-2]
    batch, axes = split.spec[:-2], split.spec[-2] + split.spec[-1]
    if not axes:  # XLA itself splits a batch.
        return

    def plan(name: str, body: Callable[..., Arrays], spec: Spec, cost: Cost) -> Plan:
        body = functools.partial(_with_workspaces, site.results[:3], body)
        results = [*(each.spec for each in site.results[:3]), spec, spec[:-2]]
        return Plan(name, body, [*[spec[:-1]] * 3, spec], results, cost)

    by_batch = (*batch, (), ())
    for dim in (*range(len(batch)), len(batch) + 1):
        own = b.split_by(shards.with_entry(by_batch, dim, by_batch[dim] + axes))
        name = (
            f"splitting dimension {dim}" if dim < len(batch) else "splitting the right-hand sides"
        )
        if own.shard_shape[dim] < b.split_by(by_batch).shard_shape[dim]:
            yield plan(name, _solve, own.spec, _cost_in_lapack(own.shard_shape, b.dtype))

    own = b.split_by((*batch, axes, ()))
    body = functools.partial(_in_turns, axes, rows)
    yield plan("eliminating in turns", body, own.spec, _cost_of_turns(own, shards.devices(axes)))


def _cost_in_lapack(shape: tuple[int, ...], dtype: np.dtype) -> Cost:
    """It takes the columns one by one, and each step waits for the one before."""
    size, slowdown = math.prod(shape), 2 if dtype.kind == "c" else 1
    cost = slowdown * costs.nanoseconds(8 * size / shape[-1] + 8 * size)
    in_columns = costs.transpose(2 * size * dtype.itemsize).holding(size * dtype.itemsize)
    return cost + in_columns if shape[-1] > 1 else cost


def _cost_of_turns(b: Array, devices: int) -> Cost:
    """A step works on a row of b at once. A complex division is a call of its own."""
    rows, is_complex = b.shard_size / b.shape[-1], b.dtype.kind == "c"
    turn = costs.nanoseconds((2 if is_complex else 1) * 16 * rows + 5000)
    turn += costs.nanoseconds(8 * b.shard_size) if is_complex else costs.copy(2 * b.shard_bytes)
    turn += 2 * costs.permute(2 * b.shard_bytes / b.shard_shape[-2])
    return devices * turn + costs.all_reduce(rows / b.shard_shape[-2], devices)


def _cost_in_xla(site: Site) -> Cost:
    """It keeps a batch split."""
    b = site.operands[3]
    batch = b.spec[:-2]

    def of_batch(array: Array) -> Array:
        shape = shards.local_shape(array.shape, batch) + array.shape[len(batch) :]
        kept = {axis for axes in batch for axis in axes}
        return array._replace(
            shape=shape, spec=tuple(tuple(a for a in e if a not in kept) for e in array.spec)
        )

    operands, results = (list(map(of_batch, each)) for each in (site.operands, site.results))
    # LAPACK overwrites the gathered operands, so they take no more room than the results.
    held = resharding.cost_of_running_replicated([], results).held
    cost = resharding.cost_of_running_replicated(operands, results).holding(held)
    return cost + _cost_in_lapack(operands[3].shape, b.dtype)


def _ties(site: Site) -> Ties:
    """All arrays share the dimensions of the batch. The solution is split as b is.

    That is left out if the batch is split over one of the same axes, as XLA would then pick one.
    """
    b, x = 3, 7
    *batch, rows, columns = range(len(site.arrays[b].shape))
    ties = tuple(tuple((at, dim) for at in range(len(site.arrays))) for dim in batch)
    taken = {axis for each in site.arrays for dim in batch for axis in each.spec[dim]}
    free = (dim for dim in (rows, columns) if taken.isdisjoint(site.arrays[b].spec[dim]))
    return ties + tuple(((b, dim), (x, dim)) for dim in free)


def _with_workspaces(
    workspaces: Sequence[Array], solve: Callable[..., Arrays], *arrays: jax.Array
) -> Arrays:
    """The call first gives the diagonals that it has overwritten, which nothing reads."""
    return *(jnp.zeros(each.shard_shape, each.dtype) for each in workspaces), *solve(*arrays)


def _solve(*arrays: jax.Array) -> Arrays:
    """JAX's function has acted on the status already."""
    x = lax.linalg.tridiagonal_solve(*arrays)
    return x, jnp.zeros(x.shape[:-2], jnp.int32)


def _turn(is_backwards: bool, rows: jax.Array, arrays: list[jax.Array]) -> Arrays:
    """Calls xla_overlay/linalg/tridiagonal.h. Stored executables hold its name and attribute."""
    b = arrays[3]
    facts = (
        ord(scalapack.LETTERS[b.dtype.name]),
        math.prod(b.shape[:-2]),
        *b.shape[-2:],
        is_backwards,
    )
    return jax.ffi.ffi_call(
        "jaxmpi_tridiagonal",
        [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays],
        input_output_aliases={at: at for at in range(len(arrays))},
    )(*arrays, rows, arrays=np.array(facts, np.int64))


def _in_turns(
    axes: Axes, order: int, below: jax.Array, diagonal: jax.Array, above: jax.Array, b: jax.Array
) -> Arrays:
    count, me = shards.devices(axes), lax.axis_index(axes).astype(jnp.int64)
    *batch, length, sides = b.shape
    own, rows = jnp.clip(order - me * length, 0, length), shards.places((length,), 0, axes)

    def sweep(is_backwards: bool, *arrays: jax.Array) -> Arrays:
        ring = [(each, (each + (-1 if is_backwards else 1)) % count) for each in range(count)]

        def step(at: jax.Array, arrays: list[jax.Array]) -> Arrays:
            handed_on = jnp.where(at == 0, arrays[4], shards.permute(arrays[4], axes, ring))
            is_mine = me == (count - 1 - at if is_backwards else at)
            return list(_turn(is_backwards, jnp.where(is_mine, own, 0), [*arrays[:4], handed_on]))

        last: Arrays = lax.fori_loop(0, count, step, list(arrays))
        return last

    # The row before the first is that of an unknown which is zero.
    first = jnp.zeros((*batch, 2 * (sides + 1)), b.dtype).at[..., 0].set(1)
    below, above = jnp.where(rows == 0, 0, below), jnp.where(rows == order - 1, 0, above)
    *triangle, b, last = sweep(False, below, diagonal, above, b, first)
    is_singular = ((triangle[1] == 0) & (rows < order)).any(-1)
    is_singular |= (me == count - 1) & (last[..., 0] == 0)
    last = last.at[..., 2 : 2 + sides].set(last[..., 2 : 2 + sides] / last[..., :1])
    *_, x, _ = sweep(True, *triangle, b, last)
    return x, lax.pmax(is_singular.astype(jnp.int32), axes)


register(Rule(("gtsv",), _plans, _cost_in_xla, keeps_spec=True, ties=_ties))
