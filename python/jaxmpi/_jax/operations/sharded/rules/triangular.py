"""Runs triangular solves that need no library.

    before:  x = own_part(solve(all_gather(triangle), all_gather(b)))

Either each device gets all of the triangle, and solves for its own right-hand sides:

    after:   x = solve(all_gather(triangle), own_columns(b))

Or the triangle stays in shards of rows, and the devices take turns:

    after:   for each device, in turn:
                 that device solves its block of the diagonal, and sends those unknowns to all
                 the later devices subtract their share from `b`
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import costs, resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.shards import Axes


class _Options(NamedTuple):
    """The names are those of lax.linalg.triangular_solve."""

    left_side: bool
    lower: bool
    transpose_a: bool
    conjugate_a: bool
    unit_diagonal: bool

    @classmethod
    def of(cls, call: ir.Operation) -> "_Options":
        letters = stablehlo.letters_of(call)
        side, triangle, how, diagonal = (letters[e] for e in ("side", "uplo", "trans_x", "diag"))
        return cls(side == "L", triangle == "L", how != "N", how == "C", diagonal == "U")


def _plans(site: Site) -> Iterator[Plan]:
    (matrix, other), options = site.operands, _Options.of(site.operation)
    order, unknowns = matrix.shape[0], int(not options.left_side)

    if axes := other.axes or site.results[0].axes or matrix.axes:
        own = other.split_by(shards.with_entry([axes, axes], unknowns, ()))
        cost = _cost_of_solving(matrix, order, own.shard_size // order) + _cost_of_columns(matrix)
        cost += costs.transpose(2 * own.shard_bytes).holding(own.shard_bytes)
        body = functools.partial(lax.linalg.triangular_solve, **options._asdict())
        yield Plan("splitting the right-hand sides", body, [((), ()), own.spec], [own.spec], cost)

    if axes := matrix.axes:
        count, length, sides = shards.devices(axes), shards.length(order, axes), other.size // order
        by_columns, block = not matrix.spec[0], length**2 * matrix.dtype.itemsize
        found = length * sides * other.dtype.itemsize
        turn = 3 * _cost_of_solving(matrix, length, sides) + costs.all_reduce(found, count)
        turn += (costs.copy(2 * block) + costs.nanoseconds(10_000)).holding(2 * block + 3 * found)
        specs = [shards.with_entry([(), ()], at, axes) for at in (by_columns, unknowns)]
        body = functools.partial(_in_turns, options, by_columns, axes)
        yield Plan("substituting in turns", body, specs, specs[1:], count * turn)


def _cost_of_solving(matrix: Array, order: int, sides: int) -> Cost:
    """With few right-hand sides, the time goes into reading the triangle."""
    reading = costs.copy(order**2 * matrix.dtype.itemsize / 2)
    return reading + costs.flops(order**2 * sides, matrix.dtype)


def _cost_of_columns(matrix: Array) -> Cost:
    """LAPACK takes a matrix by columns, so XLA transposes one that it has gathered."""
    cost = costs.transpose(matrix.bytes).holding(matrix.bytes)
    return Cost() if not matrix.axes else (not matrix.is_invariant) * cost


def cost_in_xla(site: Site) -> Cost:
    matrix, other = site.operands
    order = matrix.shape[0]
    cost = resharding.cost_of_running_replicated(site.operands, site.results) + _cost_of_columns(
        matrix
    )
    return cost + _cost_of_solving(matrix, order, other.size // order)


def _in_turns(
    options: _Options, by_columns: bool, axes: Axes, shard: jax.Array, vectors: jax.Array
) -> jax.Array:
    """Brings it to `rows @ x = b` or `rows.T @ x = b`."""
    rows, b = shard.T if by_columns else shard, vectors if options.left_side else vectors.T
    is_transposed = options.transpose_a ^ by_columns ^ (not options.left_side)
    facts = options.lower ^ by_columns, is_transposed, options.unit_diagonal
    x = _substitute(axes, *facts, rows.conj() if options.conjugate_a else rows, b)
    return x if options.left_side else x.T


def _substitute(
    axes: Axes, is_lower: bool, is_transposed: bool, is_unit: bool, rows: jax.Array, b: jax.Array
) -> jax.Array:
    """Each device in turn solves for its own unknowns.

    Only blocks inside the triangle are multiplied, as a zero times a NaN would spread the NaN.
    """
    count, me, (length, order) = shards.devices(axes), lax.axis_index(axes), rows.shape
    rows = shards.resized(rows, (length, count * length))
    if order % count:  # The unknowns of the padding come out as zeros.
        own = shards.places((length, 1), 0, axes)
        rows = jnp.where(own < order, rows, own == jnp.arange(count * length))

    def block(turn: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(rows, turn * length, length, 1)

    def solve(left: jax.Array) -> jax.Array:
        # The block's transpose lies by columns, as LAPACK wants it.
        how = {"lower": not is_lower, "transpose_a": not is_transposed, "unit_diagonal": is_unit}
        return lax.linalg.triangular_solve(block(me).T, left, left_side=True, **how)

    def step(at: jax.Array, x: jax.Array) -> jax.Array:
        """`x` holds this device's unknowns after its turn, and what is left of `b` before it."""
        turn = (at if is_lower != is_transposed else count - 1 - at).astype(me.dtype)
        is_inside = turn < me if is_lower else turn > me
        if is_transposed:
            part = lax.cond(is_inside, lambda: (x.T @ block(turn)).T, lambda: jnp.zeros_like(x))
            total = lax.psum(part, axes)
            x_after: jax.Array = lax.cond(turn == me, lambda: solve(x - total), lambda: x)
            return x_after
        x = lax.cond(turn == me, solve, lambda x: x, x)
        found = lax.psum(jnp.where(turn == me, x, 0), axes)
        x_after = lax.cond(is_inside, lambda: x - block(turn) @ found, lambda: x)
        return x_after

    last: jax.Array = lax.fori_loop(0, count, step, b)
    return last


def _is_one_matrix(call: ir.Operation) -> bool:
    return len(call.operands) == len(call.operands[0].type.shape) == 2


register(Rule(("trsm",), _plans, cost_in_xla, _is_one_matrix, keeps_spec=True))
