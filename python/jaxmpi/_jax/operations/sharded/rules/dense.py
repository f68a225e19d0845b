"""Cholesky, LU, eigh and triangular solves of one large matrix, by ScaLAPACK."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._jax.compiler.calls import SCALAPACK
from jaxmpi._jax.operations.sharded import costs, resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.cyclic import Grid, Move
from jaxmpi._jax.operations.sharded.rule import Array, Constraint, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.rules import triangular
from jaxmpi._jax.operations.sharded.shards import Axes, Spec

_ROUTINES = ("potrf", "getrf", "evd", "trsm")  # In the order of xla_overlay/linalg/problem.h.
_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_MOST_ELEMENTS = 1 << 29  # Of a device. eigh's workspace has 32-bit indices.
_LEAST_SHARE = 64
_WAITING = 1.2  # Devices wait for each other, so all together work this many times as long as one.


class _Matrix:
    """An operand, and the way of its shards to ScaLAPACK and back."""

    def __init__(self, array: Array, order: int) -> None:
        axes, dim = _all_axes(), int(bool(array.spec[1] and not array.spec[0]))
        self.shape, self.grid = array.shape, Grid.for_matrix(order, axes)
        self.spec: Spec = shards.with_entry([(), ()], dim, axes)
        self.move = Move(self.grid, array.shape, dim)
        self.bytes = math.prod(map(self.grid.length, self.shape, (0, 1))) * array.dtype.itemsize
        self.fits = self.bytes < _MOST_ELEMENTS * array.dtype.itemsize

    @property
    def cost_of_move(self) -> Cost:
        exchange = costs.all_to_all(self.bytes, shards.devices(self.grid.axes))
        return exchange + costs.transpose(self.bytes).holding(self.bytes)


def _all_axes() -> Axes:
    return tuple(name for name, size in jax.sharding.get_abstract_mesh().shape.items() if size > 1)


def _call(
    routine: str, site: Site, grid: Grid, arrays: Sequence[jax.Array], made: Sequence[Any] = ()
) -> Any:
    """Gives the arrays, which are overwritten, then those that are made, and a status.

    That is negative if the matrix is not finite. JAX then makes the results NaN.
    """
    letters = stablehlo.letters_of(site.operation)
    matrix, other = site.operands[0], site.operands[-1]
    problem = [_ROUTINES.index(routine), ord(_LETTERS[matrix.dtype.name]), *grid.shape, grid.block]
    problem += [matrix.shape[0], arrays[0].shape[1], *other.shape, arrays[-1].shape[1]]
    problem += [ord(letters.get(name, " ")) for name in ("side", "uplo", "trans_x", "diag")]
    shapes = [*((each.shape, each.dtype) for each in arrays), *made, ((), np.int32)]
    *results, status = jax.ffi.ffi_call(
        SCALAPACK,
        [jax.ShapeDtypeStruct(*each) for each in shapes],
        input_output_aliases={at: at for at in range(len(arrays))},
    )(*arrays, arrays=np.array(problem, np.int64))
    return *results, lax.pmax(status, grid.axes)


def _cholesky(site: Site, matrix: _Matrix, shard: jax.Array) -> Any:
    blocks, status = _call("potrf", site, matrix.grid, [matrix.move.there(shard)])
    return matrix.move.back(blocks), status


def _lu(site: Site, matrix: _Matrix, shard: jax.Array) -> Any:
    grid, order = matrix.grid, matrix.shape[0]
    blocks = matrix.move.there(shard)
    room = ((blocks.shape[1] + grid.block,), np.int32)
    blocks, own, status = _call("getrf", site, grid, [blocks], [room])
    rows = grid.indices(order, 0)
    own = jnp.where(status < 0, rows.astype(np.int32) + 1, own[: len(rows)])
    pivots = jnp.zeros(order, jnp.int32).at[rows].set(own, mode="drop")
    return matrix.move.back(blocks), lax.pmax(pivots, grid.axes), status


def _eigh(site: Site, matrix: _Matrix, shard: jax.Array) -> Any:
    grid, blocks = matrix.grid, matrix.move.there(shard)
    made = [(blocks.shape, blocks.dtype), site.results[1][:2]]
    _, vectors, values, status = _call("evd", site, grid, [blocks], made)
    is_first = lax.axis_index(grid.axes) == 0
    values = lax.psum(jnp.where(is_first, values, 0), grid.axes)  # So that all have the same bits.
    return matrix.move.back(vectors), values, status


def _solve(site: Site, matrix: _Matrix, other: _Matrix, *both: jax.Array) -> Any:
    blocks = [each.move.there(shard) for each, shard in zip((matrix, other), both, strict=True)]
    return other.move.back(_call("trsm", site, matrix.grid, blocks)[1])


class _Routine(NamedTuple):
    body: Callable[..., Any]
    flops: float  # Times the cube of the order, at the speed of a product of matrices.
    messages: float  # For each column, beside those for each block of columns.


_EIGH = _Routine(_eigh, 7, 4)
_FACTORS = {
    "potrf": _Routine(_cholesky, 0.4, 0),
    "getrf": _Routine(_lu, 0.8, 1),
    "syevd": _EIGH,
    "heevd": _EIGH,
}


def _cost_in_scalapack(work: Cost, matrix: _Matrix, messages_each: float) -> Cost:
    """Each block of columns is sent along the grid's rows and columns, while others wait."""
    (rows, columns), order = matrix.grid.shape, matrix.shape[0]
    messages = 2 * order / matrix.grid.block * math.log2(rows * columns)
    messages += messages_each * order * math.log2(rows)
    panels = Cost(moved=matrix.bytes * (rows + columns - 2) / 2, messages=messages)
    return _WAITING / (rows * columns) * work + panels


def _cost_in_lapack(site: Site) -> Cost:
    matrix, routine = site.operands[0], _FACTORS[stablehlo.kind_of(site.operation)]
    return costs.flops(routine.flops * matrix.shape[0] ** 3, matrix.dtype)


def _plans_for_factors(site: Site) -> Iterator[Plan]:
    matrix = _Matrix(site.operands[0], site.operands[0].shape[0])
    routine = _FACTORS[stablehlo.kind_of(site.operation)]
    cost = _cost_in_scalapack(_cost_in_lapack(site), matrix, routine.messages)
    cost += 2 * matrix.cost_of_move
    results = [matrix.spec, *(((),) * len(each.shape) for each in site.results[1:])]
    if matrix.fits:
        body = functools.partial(routine.body, site, matrix)
        yield Plan("ScaLAPACK", body, [matrix.spec], results, cost, needs_scalapack=True)


def _cost_of_factors_in_xla(site: Site) -> Cost:
    """LAPACK takes and gives a matrix by columns, so XLA transposes it twice."""
    cost = resharding.cost_of_running_whole(site.operands, site.results)
    return cost + _cost_in_lapack(site) + costs.transpose(2 * site.operands[0].bytes)


def _plans_for_solve(site: Site) -> Iterator[Plan]:
    order = site.operands[0].shape[0]
    matrix, other = (_Matrix(each, order) for each in site.operands)
    work = costs.flops(order * site.operands[1].size, site.operands[1].dtype)
    cost = _cost_in_scalapack(work, matrix, 0) + matrix.cost_of_move + 2 * other.cost_of_move
    cost = cost.holding(1.5 * (matrix.bytes + other.bytes))
    if matrix.fits and other.fits:
        body, specs = functools.partial(_solve, site, matrix, other), [matrix.spec, other.spec]
        yield Plan("ScaLAPACK", body, specs, specs[1:], cost, needs_scalapack=True)


def _split_rows(sites: Sequence[Site], _: Sequence[Array]) -> Iterator[Constraint]:
    """A matrix such as x.T @ x + shift * eye of a sharded x is then also built in parts."""
    for site in sites:
        if not any(each.axes for each in site.arrays):
            yield Constraint(site, (_all_axes(), ()), operand=0)


def _is_one_matrix(call: Any) -> bool:
    shape = call.operands[0].type.shape
    return len(shape) == 2 and shape[0] == shape[1]


def _has_many_sides(call: Any) -> bool:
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
        constraints=_split_rows,
        least_share=_LEAST_SHARE,
    )
)
register(
    Rule(
        ("trsm",),
        _plans_for_solve,
        triangular.cost_in_xla,
        may_cover=_has_many_sides,
        keeps_spec=True,
        least_share=_LEAST_SHARE,
    )
)
