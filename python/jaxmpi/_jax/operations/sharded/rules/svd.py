"""SVD, and so lstsq and pinv, of one large matrix of any shape, with ScaLAPACK.

    u, values, vh = jnp.linalg.svd(x)  # x is float32[4096, 4096], and its rows are sharded.

xla_overlay/linalg/svd.h has the steps. They take a matrix that is not wide.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._jax.operations.sharded import costs, lapack_costs, scalapack, shards, stablehlo, wide
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.lapack_costs import ONLY_VALUES
from jaxmpi._jax.operations.sharded.rule import Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.scalapack import Matrix
from jaxmpi._jax.operations.sharded.shards import Axes

_SUMS_FOR_A_COLUMN = 12


def _scale(axes: Axes, shard: jax.Array) -> Any:
    """A power of two that brings the largest entry near 1, so that no square overflows."""
    limits, largest = jnp.finfo(shard.dtype), lax.pmax(abs(shard).max(), axes)
    exponent = jnp.clip(jnp.frexp(largest)[1], limits.minexp + 2, limits.maxexp - 3)
    powers = jnp.left_shift(limits.maxexp - 1 - exponent.astype(f"int{limits.bits}"), limits.nmant)
    return lax.bitcast_convert_type(powers, limits.dtype)


def _svd(site: Site, mode: str, matrices: Sequence[Matrix], shard: jax.Array) -> Any:
    """The call also gives its workspace, which is as large as the matrix, and a status."""
    matrix, u, vh = matrices
    scale = _scale(matrix.grid.axes, shard)
    shapes = [(1,), (1,)] if mode == ONLY_VALUES else [u.local_shape, vh.local_shape]
    made = [(shapes[0], shard.dtype), site.results[1][:2], (shapes[1], shard.dtype)]
    blocks = matrix.move.there(shard * scale)
    _, left, values, right, status = scalapack.call(f"svd {mode}", site, matrix, vh, [blocks], made)
    if mode == ONLY_VALUES:
        unused = (shards.local_shape(each.shape, each.spec) for each in (u, vh))
        left, right = (jnp.zeros(each, shard.dtype) for each in unused)
    else:
        left, right = u.move.back(left), vh.move.back(right)
    return jnp.zeros_like(shard), values / scale, left, right, status


def _plans(site: Site) -> Iterator[Plan]:
    (operand,), mode = site.operands, stablehlo.letters_of(site.operation)["mode"]
    matrices = [Matrix(each, operand.shape[1]) for each in (operand, *site.results[2:4])]
    matrix, u, vh = matrices
    cost = scalapack.cost(lapack_costs.of_call(site), matrix, _SUMS_FOR_A_COLUMN)
    cost += matrix.cost_of_move + costs.copy(matrix.bytes)
    if mode != ONLY_VALUES:
        cost += u.cost_of_move.then(vh.cost_of_move)
    if lapack_costs.is_reduced_by_qr(*operand.shape):
        cost += Cost(held=vh.bytes)
    if matrix.fits and (u.fits or mode == ONLY_VALUES):
        body = functools.partial(_svd, site, mode, matrices)
        results = [matrix.spec, ((),), u.spec, vh.spec, ()]
        yield Plan("ScaLAPACK", body, [matrix.spec], results, cost, needs_scalapack=True)


def _is_one_matrix(call: Any) -> bool:
    shape = call.operands[0].type.shape
    return len(shape) == 2 and min(shape) > 1


register(
    Rule(
        ("gesdd",),
        functools.partial(wide.plans_for_svd, _plans),
        lapack_costs.in_xla,
        may_cover=_is_one_matrix,
        keeps_spec=True,
        constraints=scalapack.split_rows,
        least_share=scalapack.LEAST_SHARE,
    )
)
