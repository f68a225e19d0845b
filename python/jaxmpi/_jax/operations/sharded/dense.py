"""Cholesky, LU, eigh and triangular solves of one large matrix, by ScaLAPACK."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._jax.compiler.calls import SCALAPACK
from jaxmpi._jax.operations.sharded import shards, stablehlo, triangular
from jaxmpi._jax.operations.sharded.cyclic import Grid, Move
from jaxmpi._jax.operations.sharded.rule import Array, Layout, Plan, Rule, Site

_ROUTINES = ("potrf", "getrf", "evd", "trsm")  # In the order of xla_overlay/linalg/scalapack.h.
_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_MOST_ELEMENTS = 1 << 29  # Of a device. eigh's workspace has 32-bit indices.
_LEAST_SHARE = 64


class _Matrix:
    """An operand, and the way of its shards to ScaLAPACK and back."""

    def __init__(self, array: Array, order: int) -> None:
        mesh = jax.sharding.get_abstract_mesh()
        axes = tuple(name for name, size in mesh.shape.items() if size > 1)
        dim = int(bool(array.layout[1] and not array.layout[0]))
        self.shape, self.grid = array.shape, Grid.for_matrix(order, axes)
        self.layout: Layout = shards.with_entry([(), ()], dim, axes)
        self.move = Move(self.grid, array.shape, dim)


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


def _fits(*matrices: _Matrix) -> bool:
    sizes = (math.prod(map(each.grid.length, each.shape, (0, 1))) for each in matrices)
    return max(sizes) < _MOST_ELEMENTS


def _plan_factors(body: Callable[..., Any], site: Site) -> Plan | None:
    matrix = _Matrix(site.operands[0], site.operands[0].shape[0])
    results = [matrix.layout, *(((),) * len(each.shape) for each in site.results[1:])]
    plan = Plan(functools.partial(body, site, matrix), [matrix.layout], results)
    return plan if _fits(matrix) else None


def _plan_solve(site: Site) -> Plan | None:
    if triangular.RULE.may_cover(site.operation):
        return triangular.RULE.plan(site)
    matrix, other = (_Matrix(each, site.operands[0].shape[0]) for each in site.operands)
    body = functools.partial(_solve, site, matrix, other)
    plan = Plan(body, [matrix.layout, other.layout], [other.layout])
    return plan if _fits(matrix, other) else None


def rules(has_library: Callable[[], bool], least_bytes: int) -> list[Rule]:
    """`has_library` loads it, so it is asked last."""

    def may_cover(call: Any) -> bool:
        shape, size = call.operands[0].type.shape, stablehlo.bytes_of(call.operands[0])
        is_large = len(shape) == 2 and shape[0] == shape[1] and size >= _LEAST_SHARE * least_bytes
        return is_large and has_library()

    bodies = {"potrf": _cholesky, "getrf": _lu, "syevd": _eigh, "heevd": _eigh}
    factors = [
        Rule(
            name,
            functools.partial(_plan_factors, body),
            may_cover,
            keeps_layout=True,
            shares_whole=True,
        )
        for name, body in bodies.items()
    ]
    solve = triangular.RULE._replace(
        plan=_plan_solve, may_cover=lambda call: triangular.RULE.may_cover(call) or may_cover(call)
    )
    return [*factors, solve]
