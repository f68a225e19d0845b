"""Triangular solves with a small triangle or right-hand side. They need no library."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._jax.operations.sharded import shards, stablehlo
from jaxmpi._jax.operations.sharded.rule import Axes, Plan, Rule, Site

_SMALL = 1 / 16  # Of the other.


def _is_uneven(call: Any) -> bool:
    sizes = [math.prod(each.type.shape) for each in call.operands]
    return len(sizes) == call.operands[0].type.rank == 2 and min(sizes) <= _SMALL * max(sizes)


def _plan(site: Site) -> Plan | None:
    (matrix, other), letters = site.operands, stablehlo.letters_of(site.operation)
    how = {
        "left_side": letters["side"] == "L",
        "lower": letters["uplo"] == "L",
        "transpose_a": letters["trans_x"] != "N",
        "conjugate_a": letters["trans_x"] == "C",
        "unit_diagonal": letters["diag"] == "U",
    }
    if matrix.bytes < other.bytes:  # Each device solves for its own vectors.
        layout = shards.with_entry(other.layout, int(not how["left_side"]), ())
        solve = functools.partial(lax.linalg.triangular_solve, **how)
        return Plan(solve, [((), ()), layout], [layout]) if any(layout) else None
    if not (axes := matrix.layout[0] + matrix.layout[1]):
        return None
    by_columns = not matrix.layout[0]

    def body(shard: jax.Array, vectors: jax.Array) -> Any:
        """Brings it to `rows @ x = b` or `rows.T @ x = b`."""
        rows, b = shard.T if by_columns else shard, vectors if how["left_side"] else vectors.T
        is_transposed = how["transpose_a"] ^ by_columns ^ (not how["left_side"])
        facts = how["lower"] ^ by_columns, is_transposed, how["unit_diagonal"]
        x = _substitute(axes, *facts, rows.conj() if how["conjugate_a"] else rows, b)
        return x if how["left_side"] else x.T

    layout = shards.with_entry([(), ()], by_columns, axes)
    return Plan(body, [layout, ((), ())], [((), ())])


def _substitute(
    axes: Axes, is_lower: bool, is_transposed: bool, is_unit: bool, rows: jax.Array, b: jax.Array
) -> Any:
    """Each device in turn solves for its own unknowns, and tells the others."""
    count, me, (length, order) = shards.devices(axes), lax.axis_index(axes), rows.shape
    own, columns = shards.places((length, 1), 0, axes), jnp.arange(count * length)
    rows = shards.resized(rows, (length, count * length))
    rows = jnp.where(own < order, rows, own == columns)
    beside = jnp.where(columns // length < me if is_lower else columns // length > me, rows, 0)
    diagonal = lax.dynamic_slice_in_dim(rows, me * length, length, 1)

    def take_turn(x: jax.Array) -> Any:
        """`x` holds the unknowns that are found, and what is left of `b` for the others."""
        left = lax.dynamic_slice_in_dim(x, me * length, length)
        left = left if is_transposed else left - beside @ x
        # Its transpose lies by columns, as LAPACK wants it.
        found = lax.linalg.triangular_solve(
            diagonal.T,
            left,
            left_side=True,
            lower=not is_lower,
            transpose_a=not is_transposed,
            unit_diagonal=is_unit,
        )
        x = x - (found.T @ beside).T if is_transposed else x
        return lax.dynamic_update_slice_in_dim(x, found, me * length, 0)

    def step(at: jax.Array, x: jax.Array) -> Any:
        turn = at if is_lower != is_transposed else count - 1 - at
        return lax.psum(lax.cond(turn == me, take_turn, jnp.zeros_like, x), axes)

    return lax.fori_loop(0, count, step, shards.resized(b, (count * length, b.shape[1])))[:order]


RULE = Rule("trsm", _plan, _is_uneven, keeps_layout=True)
