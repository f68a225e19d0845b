"""Runs the SVD, and so lstsq and pinv, of one large matrix of any shape in ScaLAPACK.

    u, values, vh = jnp.linalg.svd(x)  # x is float32[4096, 4096], and its rows are sharded.

    before:  u, values, vh = lapack_svd(all_gather(shard))  # Each device does all the work.

    after:   u, values, vh = scalapack_svd(to_block_cyclic(shard * scale))
             u, values, vh = from_block_cyclic(u), values / scale, from_block_cyclic(vh)

xla_overlay/linalg/svd.h has the steps. They take a matrix that is not wide.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._jax.operations.sharded import costs, gesdd, lapack_costs, scalapack
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.scalapack import Matrix
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes

_SUMS_FOR_A_COLUMN = 10  # Along a row or a column of the grid, with a broadcast along the other.


def _scale(axes: Axes, shard: jax.Array) -> jax.Array:
    """A power of two that brings the largest entry near 1, so that no square overflows."""
    limits, largest = jnp.finfo(shard.dtype), lax.pmax(abs(shard).max(), axes)
    exponent = jnp.clip(jnp.frexp(largest)[1], limits.minexp + 2, limits.maxexp - 3)
    powers = jnp.left_shift(limits.maxexp - 1 - exponent.astype(f"int{limits.bits}"), limits.nmant)
    return lax.bitcast_convert_type(powers, limits.dtype)


def _svd(site: Site, matrices: Sequence[Matrix], shard: jax.Array) -> Arrays:
    (matrix, u, vh), mode = matrices, gesdd.mode_of(site)
    scale = _scale(matrix.grid.axes, shard)
    shapes = [(1,), (1,)] if mode == gesdd.ONLY_VALUES else [u.local_shape, vh.local_shape]
    made = [(shapes[0], shard.dtype), site.results[1][:2], (shapes[1], shard.dtype)]
    blocks = matrix.move.there(shard * scale)
    _, left, values, right, status = scalapack.call(f"svd {mode}", site, matrix, vh, [blocks], made)
    if mode == gesdd.ONLY_VALUES:
        left, right = gesdd.unused_vectors(site)
    else:
        left, right = u.move.back(left), vh.move.back(right)
    return jnp.zeros_like(shard), values / scale, left, right, status


def _cost(site: Site, matrix: Matrix, u: Matrix, vh: Matrix) -> Cost:
    """The first device solves the bidiagonal matrix by itself."""
    dtype, mode, order = site.operands[0].dtype, gesdd.mode_of(site), matrix.order
    alone = lapack_costs.bidiagonal(order, mode)
    cost = scalapack.cost(Cost(work=lapack_costs.of_call(site).work - alone.work), matrix, 0)
    sums = _SUMS_FOR_A_COLUMN * order * math.log2(math.prod(matrix.grid.shape))
    cost += alone + Cost(messages=sums) + matrix.cost_of_move + costs.copy(matrix.bytes)
    if lapack_costs.is_reduced_by_qr(*matrix.shape):
        cost += scalapack.cost_of_reflectors(matrix, dtype) + Cost(held=vh.bytes)
    if mode == gesdd.ONLY_VALUES:
        return cost
    cost += scalapack.cost(Cost(), u, 0) + scalapack.cost(Cost(), vh, 0)
    return cost + u.cost_of_move.then(vh.cost_of_move)


def _plans(site: Site) -> Iterator[Plan]:
    (operand,), vectors = site.operands, site.results[2:4]
    matrix, u, vh = matrices = [Matrix(each, operand.shape[1]) for each in (operand, *vectors)]
    is_unused = gesdd.mode_of(site) == gesdd.ONLY_VALUES
    if matrix.fits and (u.fits or is_unused):
        body, cost = functools.partial(_svd, site, matrices), _cost(site, matrix, u, vh)
        specs = [each.spec for each in vectors] if is_unused else [u.spec, vh.spec]
        results = [matrix.spec, ((),), *specs, ()]
        yield Plan("ScaLAPACK", body, [matrix.spec], results, cost, needs_scalapack=True)


register(
    Rule(
        ("gesdd",),
        functools.partial(gesdd.also_if_wide, _plans),
        lapack_costs.in_xla,
        may_cover=scalapack.is_one_matrix,
        keeps_spec=True,
        ties=gesdd.ties,
        constraints=scalapack.split_rows,
        least_share=scalapack.LEAST_SHARE,
    )
)
