"""Runs the QR and the SVD, and so lstsq, of a matrix whose many rows are sharded.

    q, r = jnp.linalg.qr(x)  # x is float32[1_000_000, 100].

    before:  r = qr(all_gather(shard)).r
    after:   r = qr(concatenate([first_rows, all_gather(qr(other_rows_of_shard).r)])).r

LAPACK's reflectors depend only on the first rows of the matrix, as many as it has columns, and on
the products of the columns of all the other rows. So each device replaces its share of the other
rows by its triangle R, which has the same products. Pairs of triangles are replaced by one in the
same way, up a binary tree, until few are left. All devices then factor the first rows with those
triangles below them. That gives one device's R, with its signs.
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

from jaxmpi._jax.operations.sharded import costs, gesdd, lapack_costs, resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes
from jaxmpi._jax.private import mlir

_REPLICATED = ((), ())
_MOST_STACKED = 8  # Triangles.
_ROUNDING = 4  # A product of two columns up to this many rounding errors is taken for zero.


def _is_tall(operation: ir.Operation) -> bool:
    shape = operation.operands[0].type.shape
    return len(shape) == 2 and shape[0] >= 4 * shape[1]


def _is_tall_or_wide(operation: ir.Operation) -> bool:
    shape = operation.operands[0].type.shape
    return len(shape) == 2 and max(shape) >= 4 * min(shape)


def _by_rows(site: Site) -> Array | None:
    """The matrix with all of its sharding on the rows, if each device then has enough of them."""
    matrix = site.operands[0]
    split = matrix.split_by((matrix.axes, ()))
    if not matrix.axes or matrix.shard_size > 2 * split.shard_size:  # Mostly padding would move.
        return None
    return split if split.shard_shape[0] >= 2 * matrix.shape[1] else None


def _first_rows(count: int, axes: Axes, array: jax.Array) -> jax.Array:
    """Adding -0 keeps the sign of a zero, by which LAPACK chooses the sign of a column."""
    nothing = -np.zeros((), array.dtype)
    reduced: jax.Array = lax.psum(
        jnp.where(lax.axis_index(axes) == 0, array[:count], nothing), axes
    )
    return reduced


def _with_first_rows(first: jax.Array, axes: Axes, array: jax.Array) -> jax.Array:
    count = len(first)
    return array.at[:count].set(jnp.where(lax.axis_index(axes) == 0, first, array[:count]))


def _reflect(array: jax.Array) -> tuple[jax.Array, jax.Array]:
    """LAPACK's geqrf: R with the reflectors below it, and their factors."""
    transposed, taus = jnp.linalg.qr(array, "raw")
    return transposed.T, taus


def _unit_triangle(square: jax.Array) -> jax.Array:
    return jnp.tril(square, -1) + jnp.eye(len(square), dtype=square.dtype)


def _weights(products: jax.Array, taus: jax.Array, first: jax.Array, top: jax.Array) -> jax.Array:
    """W, so that the reflectors Y turn `top` with zeros below it into that minus Y @ W.

    `products` is Yᴴ @ Y, and `first` holds the first rows of Y.
    """
    solve = functools.partial(lax.linalg.triangular_solve, left_side=True, unit_diagonal=True)
    return solve(taus[:, None] * products, taus[:, None] * (first.T.conj() @ top))


def _times_q(reflected: jax.Array, taus: jax.Array, top: jax.Array) -> jax.Array:
    """Q @ top, where Q has as many columns as there are reflectors."""
    count = len(taus)
    first = _unit_triangle(reflected[:count])
    # LAPACK has left it by columns, so its transpose costs nothing.
    y = reflected.T.at[:, :count].set(first.T)
    return (-_weights(y.conj() @ y.T, taus, first, top).T @ y).at[:, :count].add(top.T).T


class _Factors(NamedTuple):
    stack: jax.Array  # The first rows and all triangles, as geqrf leaves them.
    taus: jax.Array
    # Turns a matrix with the stack's rows into this device's shard of one with the matrix's rows.
    expand: Callable[[jax.Array], jax.Array]

    @property
    def r(self) -> jax.Array:
        return jnp.triu(self.stack[: len(self.taus)])


def _strides(axes: Axes) -> list[int]:
    """Gives how far apart the triangles are at each level of the tree.

    The last level's are stacked.
    """
    strides = [1]
    while shards.devices(axes) > _MOST_STACKED * strides[-1]:
        strides.append(2 * strides[-1])
    return strides


def _stacked_rows(axes: Axes, columns: int) -> int:
    return (1 + math.ceil(shards.devices(axes) / _strides(axes)[-1])) * columns


def _pairs(axes: Axes, stride: int) -> list[tuple[int, int]]:
    """Each device that sends its triangle, and the one that gets it."""
    return [(each, each - stride) for each in range(stride, shards.devices(axes), 2 * stride)]


def _stack(
    axes: Axes, first: jax.Array, triangle: jax.Array
) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
    """Gives the first device's `first` with triangles below it, and a function for the way back.

    That turns a matrix with the stack's rows into one with the rows of this device's triangle.
    """
    count, me, (*strides, last) = len(first), lax.axis_index(axes), _strides(axes)
    place, bases = (me // last + 1) * count, []
    for stride in strides:
        # A device without a partner gets zeros, which stay exact as they are at the end.
        pair = jnp.concatenate([triangle, shards.permute(triangle, axes, _pairs(axes, stride))])
        q, r = jnp.linalg.qr(pair)
        triangle = _without_rounding(r)
        bases.append(q)
    # Adding -0 keeps the sign of a zero, by which LAPACK chooses the sign of a column.
    nothing = -np.zeros((), first.dtype)
    stack = jnp.full((_stacked_rows(axes, count), count), nothing)
    stack = lax.dynamic_update_slice_in_dim(
        stack, jnp.where(me % last == 0, triangle, nothing), place, 0
    )
    stack = lax.psum(stack.at[:count].set(jnp.where(me == 0, first, nothing)), axes)

    def back(rows: jax.Array) -> jax.Array:
        own = lax.dynamic_slice_in_dim(rows, place, count)
        for stride, q in reversed(list(zip(strides, bases, strict=True))):
            kept, sent = jnp.split(q @ own, 2)
            given = shards.permute(sent, axes, [each[::-1] for each in _pairs(axes, stride)])
            own = jnp.where(me % (2 * stride) == 0, kept, given)
        return own

    return stack, back


def _factor(axes: Axes, array: jax.Array) -> _Factors:
    count, me = array.shape[1], lax.axis_index(axes)

    def move_last_rows(array: jax.Array) -> jax.Array:
        """The first device's first rows go to the stack. Zeros stay exact only at the end."""
        filled = _with_first_rows(array[-count:], axes, array)
        return filled.at[-count:].set(jnp.where(me == 0, 0, array[-count:]))

    own, own_taus = _reflect(move_last_rows(array))
    stack, back = _stack(axes, array[:count], _without_rounding(jnp.triu(own[:count])))

    def expand(rows: jax.Array) -> jax.Array:
        made = _times_q(own, own_taus, back(rows))
        made = made.at[-count:].set(jnp.where(me == 0, made[:count], made[-count:]))
        return _with_first_rows(rows[:count], axes, made)

    return _Factors(*_reflect(stack), expand)


def _without_rounding(triangle: jax.Array) -> jax.Array:
    """A sign is chosen by an entry that is exactly zero if the columns have no row in common."""
    noise = _ROUNDING * jnp.finfo(triangle.dtype).eps * abs(triangle).max(0)
    return jnp.where(abs(triangle) < noise, 0, triangle)


def _are_not_finite(axes: Axes, array: jax.Array) -> jax.Array:
    """Says for each column whether it has an infinity or a NaN."""
    reduced: jax.Array = lax.pmax(~jnp.isfinite(array).all(0), axes)
    return reduced


def _reflectors(axes: Axes, array: jax.Array) -> Arrays:
    """A NaN spoils its own column, and the later columns from its column's row on."""
    is_bad = _are_not_finite(axes, array)
    factors = _factor(axes, jnp.where(is_bad, 0, array))
    is_later = lax.cummax(is_bad.astype(jnp.int8)) > 0
    is_below = shards.places((len(array), 1), 0, axes) >= jnp.argmax(is_bad)
    made = jnp.where(is_bad | (is_later & is_below), jnp.nan, factors.expand(factors.stack))
    return made, jnp.where(is_later, jnp.nan, factors.taus)


def _q(axes: Axes, array: jax.Array, taus: jax.Array) -> jax.Array:
    count = len(taus)
    first = _unit_triangle(_first_rows(count, axes, array))
    y = _with_first_rows(first, axes, array)
    is_later = lax.cummax((_are_not_finite(axes, y) | ~jnp.isfinite(taus)).astype(jnp.int8)) > 0
    y, first, taus = (jnp.where(is_later, 0, each) for each in (y, first, taus))
    identity = jnp.eye(count, dtype=array.dtype)
    q = y @ -_weights(lax.psum(y.T.conj() @ y, axes), taus, first, identity)
    return jnp.where(is_later, jnp.nan, _with_first_rows(q[:count] + identity, axes, q))


def _svd(axes: Axes, array: jax.Array) -> Arrays:
    factors = _factor(axes, array)
    u, values, vh = jnp.linalg.svd(factors.r)
    return array, values, factors.expand(_times_q(factors.stack, factors.taus, u)), vh, jnp.int32(0)


def _singular_values(site: Site, axes: Axes, array: jax.Array) -> Arrays:
    triangle = jnp.linalg.qr(array, "r")
    stack, _ = _stack(axes, jnp.zeros_like(triangle), triangle)
    u, vh = gesdd.unused_vectors(site)
    return array, jnp.linalg.svdvals(stack[len(triangle) :]), u, vh, jnp.int32(0)


def _cost_of_lapack(rows: int, matrix: Array) -> Cost:
    """Prices geqrf or orgqr on so many rows. They take a matrix by columns."""
    columns, dtype = matrix.shape[1], matrix.dtype
    cost = lapack_costs.reflections(rows, columns, columns, dtype)
    return cost + costs.transpose(rows * columns * dtype.itemsize)


def _cost_of_times_q(rows: int, matrix: Array) -> Cost:
    columns = matrix.shape[1]
    product = costs.flops((4 * rows + 6 * columns) * columns**2, matrix.dtype)
    return product + costs.copy(3 * rows * columns * matrix.dtype.itemsize)


def _cost_of_masks(matrix: Array) -> Cost:
    """Prices looking for bad numbers and setting single rows. It counts for a few columns only."""
    return costs.nanoseconds(4 * matrix.shard_size)


def _cost_of_stack(matrix: Array) -> Cost:
    """Prices the way up: from a device's rows to the factors of the stack."""
    (rows, columns), levels = matrix.shard_shape, len(_strides(matrix.axes)) - 1
    stacked, row = _stacked_rows(matrix.axes, columns), columns * matrix.dtype.itemsize
    cost = _cost_of_lapack(rows, matrix) + _cost_of_lapack(stacked, matrix)
    cost += levels * (costs.permute(columns * row) + _cost_of_lapack(2 * columns, matrix))
    cost += costs.all_reduce(stacked * row, shards.devices(matrix.axes))
    return cost.holding(matrix.shard_bytes + 2 * stacked * row)


def _cost_of_factors(matrix: Array) -> Cost:
    (rows, columns), levels = matrix.shard_shape, len(_strides(matrix.axes)) - 1
    square = columns**2 * matrix.dtype.itemsize
    level = _cost_of_lapack(2 * columns, matrix) + costs.flops(4 * columns**3, matrix.dtype)
    back = levels * (level + costs.permute(square)) + _cost_of_times_q(rows, matrix)
    return _cost_of_stack(matrix) + back.holding(matrix.shard_bytes + 2 * levels * square)


def _plans_for_reflectors(site: Site) -> Iterator[Plan]:
    if matrix := _by_rows(site):
        body, results = functools.partial(_reflectors, matrix.axes), [matrix.spec, ((),)]
        cost = _cost_of_factors(matrix) + _cost_of_masks(matrix)
        yield Plan("stacking triangles", body, [matrix.spec], results, cost)


def _plans_for_q(site: Site) -> Iterator[Plan]:
    if (matrix := _by_rows(site)) and site.operands[1].shape == matrix.shape[1:]:
        square = matrix.shape[1] ** 2 * matrix.dtype.itemsize
        cost = 3 * costs.all_reduce(square, shards.devices(matrix.axes))
        cost += _cost_of_times_q(matrix.shard_shape[0], matrix).holding(matrix.shard_bytes)
        cost += _cost_of_masks(matrix)
        body = functools.partial(_q, matrix.axes)
        yield Plan("multiplying reflectors", body, [matrix.spec, ((),)], [matrix.spec], cost)


def _plans_for_svd(site: Site) -> Iterator[Plan]:
    matrix, mode = _by_rows(site), gesdd.mode_of(site)
    if not matrix or mode not in (gesdd.THIN, gesdd.ONLY_VALUES):
        return
    columns, specs = matrix.shape[1], [matrix.spec, ((),), matrix.spec, _REPLICATED, ()]
    cost = lapack_costs.svd((columns, columns), mode, matrix.dtype)
    if mode == gesdd.THIN:
        body = functools.partial(_svd, matrix.axes)
        cost += _cost_of_factors(matrix)
        cost += _cost_of_times_q(_stacked_rows(matrix.axes, columns), matrix)
    else:
        specs[2:4] = [each.spec for each in site.results[2:4]]
        body = functools.partial(_singular_values, site, matrix.axes)
        cost += _cost_of_stack(matrix)
    yield Plan("stacking triangles", body, [matrix.spec], specs, cost)


def _is_r(slice: ir.Operation) -> bool:
    maker = mlir.maker_of(slice.operands[0])
    if not (maker and stablehlo.kind_of(maker) == "geqrf" and _is_tall(slice)):
        return False
    return mlir.numbers(slice, "limit_indices") == tuple(slice.result.type.shape)


def _plans_for_r(site: Site) -> Iterator[Plan]:
    (result,), columns = site.results, site.operands[0].shape[1]
    if (matrix := _by_rows(site)) and result.shape == (columns, columns):
        body = functools.partial(_first_rows, columns, matrix.axes)
        cost = costs.all_reduce(result.bytes, shards.devices(matrix.axes))
        yield Plan("sending the first rows", body, [matrix.spec], [_REPLICATED], cost)


register(Rule(("geqrf",), _plans_for_reflectors, lapack_costs.in_xla, _is_tall, keeps_spec=True))
register(Rule(("orgqr", "ungqr"), _plans_for_q, lapack_costs.in_xla, _is_tall, keeps_spec=True))
register(
    Rule(
        ("gesdd",),
        functools.partial(gesdd.also_if_wide, _plans_for_svd),
        lapack_costs.in_xla,
        may_cover=_is_tall_or_wide,
        keeps_spec=True,
        ties=gesdd.ties,
    )
)
register(
    Rule(
        ("stablehlo.slice",),
        _plans_for_r,
        lambda site: resharding.cost_of_replicating(site.operands),
        may_cover=_is_r,
    )
)
