"""Runs Cholesky, LU, eigh and triangular solves of one large matrix in ScaLAPACK.

    before:  result = own_rows(lapack_cholesky(all_gather(shard)))  # Each device does all the work.

    after:   blocks = to_block_cyclic(shard)
             blocks = scalapack_cholesky(blocks)  # The devices share the work.
             result = from_block_cyclic(blocks)

`cyclic.py` makes the two moves, and `scalapack.py` the call.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import costs, resharding, scalapack, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.rules import triangular
from jaxmpi._jax.operations.sharded.scalapack import Matrix
from jaxmpi._jax.operations.sharded.shards import Arrays, Spec


def _cholesky(site: Site, matrix: Matrix, shard: jax.Array) -> Arrays:
    blocks, status = scalapack.call("potrf", site, matrix, matrix, [matrix.move.there(shard)])
    return blocks, status


def _lu(site: Site, matrix: Matrix, shard: jax.Array) -> Arrays:
    grid, order = matrix.grid, matrix.shape[0]
    blocks = matrix.move.there(shard)
    room = ((blocks.shape[1] + grid.block,), np.int32)
    blocks, own, status = scalapack.call("getrf", site, matrix, matrix, [blocks], [room])
    rows = grid.indices(order, 0)
    own = jnp.where(status < 0, rows.astype(np.int32) + 1, own[: len(rows)])
    pivots = jnp.zeros(order, jnp.int32).at[rows].set(own, mode="drop")
    return blocks, lax.pmax(pivots, grid.axes), status


def _eigh(site: Site, matrix: Matrix, shard: jax.Array) -> Arrays:
    grid, blocks = matrix.grid, matrix.move.there(shard)
    made = [(blocks.shape, blocks.dtype), site.results[1][:2]]
    _, vectors, values, status = scalapack.call("evd", site, matrix, matrix, [blocks], made)
    is_first = lax.axis_index(grid.axes) == 0
    values = lax.psum(jnp.where(is_first, values, 0), grid.axes)  # So that all have the same bits.
    return vectors, values, status


def _solve(site: Site, matrix: Matrix, other: Matrix, *both: jax.Array) -> jax.Array:
    blocks = [each.move.there(shard) for each, shard in zip((matrix, other), both, strict=True)]
    return other.move.back(scalapack.call("trsm", site, matrix, other, blocks)[1])


class _Routine(NamedTuple):
    body: Callable[[Site, Matrix, jax.Array], Arrays]  # Its first result is in ScaLAPACK's layout.
    flops: float  # Times the cube of the order, at the speed of a product of matrices.
    messages: float  # For each column, beside those for each block of columns.


_EIGH = _Routine(_eigh, 7, 4)
_FACTORS = {
    "potrf": _Routine(_cholesky, 0.4, 0),
    "getrf": _Routine(_lu, 0.8, 1),
    "syevd": _EIGH,
    "heevd": _EIGH,
}


def _cost_in_lapack(site: Site) -> Cost:
    matrix, routine = site.operands[0], _FACTORS[stablehlo.kind_of(site.operation)]
    return costs.flops(routine.flops * matrix.shape[0] ** 3, matrix.dtype)


def _plans_for_factors(site: Site) -> Iterator[Plan]:
    if Matrix(site.operands[0], site.operands[0].shape[0]).fits:
        yield plan_for_factors(site, gives_blocks=False)


def plan_for_factors(site: Site, *, gives_blocks: bool) -> Plan:
    """`gives_blocks` adds a last result: the first again, in ScaLAPACK's layout."""
    matrix = Matrix(site.operands[0], site.operands[0].shape[0])
    routine = _FACTORS[stablehlo.kind_of(site.operation)]
    cost = scalapack.cost(_cost_in_lapack(site), matrix, routine.messages)
    cost += 2 * matrix.cost_of_move
    results: list[Spec] = [matrix.spec, *(((),) * len(each.shape) for each in site.results[1:])]
    results += [(matrix.grid.axes, ())] * gives_blocks

    def body(shard: jax.Array) -> Arrays:
        blocks, *others = routine.body(site, matrix, shard)
        return matrix.move.back(blocks), *others, *[blocks] * gives_blocks

    return Plan("ScaLAPACK", body, [matrix.spec], results, cost, needs_scalapack=True)


def _cost_of_factors_in_xla(site: Site) -> Cost:
    """LAPACK takes and gives a matrix by columns, so XLA transposes it twice."""
    cost = resharding.cost_of_running_replicated(site.operands, site.results)
    return cost + _cost_in_lapack(site) + costs.transpose(2 * site.operands[0].bytes)


def _plans_for_solve(site: Site) -> Iterator[Plan]:
    order = site.operands[0].shape[0]
    matrix, other = (Matrix(each, order) for each in site.operands)
    cost = cost_of_solving(site, matrix, other) + matrix.cost_of_move
    cost = cost.holding(1.5 * (matrix.bytes + other.bytes))
    if matrix.fits and other.fits:
        body, specs = functools.partial(_solve, site, matrix, other), [matrix.spec, other.spec]
        yield Plan("ScaLAPACK", body, specs, specs[1:], cost, needs_scalapack=True)


def cost_of_solving(site: Site, matrix: Matrix, other: Matrix) -> Cost:
    """Supposes that the triangle is in ScaLAPACK's layout already."""
    work = costs.flops(matrix.order * site.operands[1].size, site.operands[1].dtype)
    return scalapack.cost(work, matrix, 0) + 2 * other.cost_of_move


def _is_one_matrix(call: ir.Operation) -> bool:
    shape = call.operands[0].type.shape
    return len(shape) == 2 and shape[0] == shape[1]


def _has_many_sides(call: ir.Operation) -> bool:
    """With a small triangle or few right-hand sides, the moves would take most of the time."""
    sizes = [math.prod(each.type.shape) for each in call.operands]
    return _is_one_matrix(call) and 16 * min(sizes) > max(sizes)


register(
    Rule(
        tuple(_FACTORS),
        _plans_for_factors,
        _cost_of_factors_in_xla,
        may_cover=_is_one_matrix,
        keeps_spec=True,
        constraints=scalapack.split_rows,
        least_share=scalapack.LEAST_SHARE,
    )
)
register(
    Rule(
        ("trsm",),
        _plans_for_solve,
        triangular.cost_in_xla,
        may_cover=_has_many_sides,
        keeps_spec=True,
        least_share=scalapack.LEAST_SHARE,
    )
)
