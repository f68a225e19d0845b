"""QR and SVD, and so lstsq, of a matrix whose many rows are sharded.

Each device factors its rows, and all factor the stack of those triangles (TSQR). LAPACK's
reflectors are then rebuilt from Q, so that the signs are those of one device. See Ballard et al.,
"Reconstructing Householder vectors from tall-skinny QR".
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._jax.operations.sharded import shards, stablehlo
from jaxmpi._jax.operations.sharded.rule import Axes, Plan, Rule, Site

_WHOLE = ((), ())
_THIN, _ONLY_VALUES = "S", "N"


def _is_tall(operation: Any) -> bool:
    shape = operation.operands[0].type.shape
    return len(shape) == 2 and shape[0] >= 4 * shape[1]


def _axes_of_rows(site: Site) -> Axes:
    """Empty unless the stack is much smaller than the matrix."""
    (rows, columns), _, layout = site.operands[0]
    axes = layout[0] + layout[1]
    return axes if layout[0] and rows // shards.devices(axes) >= 2 * columns else ()


def _first_rows(count: int, axes: Axes, array: jax.Array) -> Any:
    return lax.psum(jnp.where(lax.axis_index(axes) == 0, array[:count], 0), axes)


def _with_first_rows(first: jax.Array, axes: Axes, array: jax.Array) -> jax.Array:
    count = len(first)
    return array.at[:count].set(jnp.where(lax.axis_index(axes) == 0, first, array[:count]))


def _factor(axes: Axes, array: jax.Array) -> tuple[jax.Array, ...]:
    """Two matrices whose product is this shard of Q, then R, then what `_eliminate` gives."""
    columns = array.shape[1]
    own, triangle = jnp.linalg.qr(array)
    stacked, r = jnp.linalg.qr(lax.all_gather(triangle, axes, tiled=True))
    second = lax.dynamic_slice_in_dim(stacked, lax.axis_index(axes) * columns, columns)
    return own, second, r, *_eliminate(_first_rows(columns, axes, own[:columns] @ second))


def _eliminate(square: jax.Array) -> Any:
    """The LU factors of `square - diag(signs)`, and the signs, with which no pivot is small."""
    places = jnp.arange(len(square))

    def step(lu: jax.Array, at: jax.Array) -> tuple[jax.Array, jax.Array]:
        sign = jnp.where(lu[at, at].real < 0, 1, -1).astype(lu.dtype)
        pivot, column = lu[at, at] - sign, lu[:, at]
        below = jnp.where(places > at, column / pivot, 0)
        lu -= jnp.outer(below, jnp.where(places > at, lu[at], 0))
        return lu.at[:, at].set(jnp.where(places > at, below, column).at[at].set(pivot)), sign

    return lax.scan(step, square, places)


def _plan_reflectors(site: Site) -> Plan | None:
    def body(array: jax.Array) -> Any:
        own, second, r, lu, signs = _factor(axes, array)
        first = jnp.tril(lu, -1) + signs[:, None] * r
        reflectors = own @ lax.linalg.triangular_solve(lu, second)
        return _with_first_rows(first, axes, reflectors), -signs * jnp.diag(lu)

    axes = _axes_of_rows(site)
    return Plan(body, [(axes, ())], [(axes, ()), ((),)]) if axes else None


def _plan_q(site: Site) -> Plan | None:
    """The product of the reflectors is I - Y T Yᴴ, for a triangular T."""

    def body(array: jax.Array, taus: jax.Array) -> Any:
        identity = jnp.eye(len(taus), dtype=array.dtype)
        first = jnp.tril(_first_rows(len(taus), axes, array), -1) + identity
        y = _with_first_rows(first, axes, array)
        overlaps = taus[:, None] * lax.psum(y.T.conj() @ y, axes)
        solve = functools.partial(lax.linalg.triangular_solve, left_side=True, unit_diagonal=True)
        q = y @ -solve(overlaps, taus[:, None] * first.T.conj())
        return _with_first_rows(q[: len(taus)] + identity, axes, q)

    axes, (matrix, taus) = _axes_of_rows(site), site.operands
    is_covered = axes and taus.shape == matrix.shape[1:]
    return Plan(body, [(axes, ()), ((),)], [(axes, ())]) if is_covered else None


def _is_r(slice: Any) -> bool:
    maker = stablehlo.maker_of(slice.operands[0])
    if not (maker and stablehlo.kind_of(maker) == REFLECTORS.operation and _is_tall(slice)):
        return False
    return stablehlo.numbers(slice, "limit_indices") == tuple(slice.result.type.shape)


def _plan_r(site: Site) -> Plan | None:
    axes, columns = _axes_of_rows(site), site.operands[0].shape[1]
    is_covered = axes and site.results[0].shape == (columns, columns)
    body = functools.partial(_first_rows, columns, axes)
    return Plan(body, [(axes, ())], [_WHOLE]) if is_covered else None


def _plan_svd(site: Site) -> Plan | None:
    """The call also gives its workspace, which is as large as the matrix, and a status."""
    axes, mode = _axes_of_rows(site), stablehlo.letters_of(site.operation)["mode"]
    if not axes or mode not in (_THIN, _ONLY_VALUES):
        return None

    def body(array: jax.Array) -> Any:
        if mode == _THIN:
            own, second, r, _, signs = _factor(axes, array)
            u, values, vh = jnp.linalg.svd(signs[:, None] * r)
            return array, values, own @ (second * signs @ u), vh, jnp.int32(0)
        triangles = lax.all_gather(jnp.linalg.qr(array, "r"), axes, tiled=True)
        u, vh = (jnp.zeros(shards.local_shape(*each), array.dtype) for each in unused)
        return array, jnp.linalg.svdvals(triangles), u, vh, jnp.int32(0)

    layouts = [(axes, ()), ((),), (axes, ()), _WHOLE, ()]
    unused = [(site.results[at].shape, layouts[at]) for at in (2, 3)]
    return Plan(body, [(axes, ())], layouts)


REFLECTORS = Rule("geqrf", _plan_reflectors, _is_tall, keeps_layout=True)
RULES = (
    REFLECTORS,
    *(Rule(name, _plan_q, _is_tall, keeps_layout=True) for name in ("orgqr", "ungqr")),
    Rule("stablehlo.slice", _plan_r, _is_r),
    Rule("gesdd", _plan_svd, _is_tall, keeps_layout=True),
)
