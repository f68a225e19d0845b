"""Runs the QR of one large matrix of any shape in ScaLAPACK.

    q, r = jnp.linalg.qr(x)  # x is float32[4096, 4096], and its rows are sharded.

    before:  result = own_rows(lapack_geqrf(all_gather(shard)))
    after:   result = from_block_cyclic(scalapack_geqrf(to_block_cyclic(shard)))

JAX makes two calls of it: geqrf leaves R with the reflectors below it, and orgqr multiplies those.
Both are replaced in that way. ScaLAPACK's reflectors are LAPACK's, so either call may run without
the other.
"""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._jax.operations.sharded import lapack_costs, scalapack, stablehlo
from jaxmpi._jax.operations.sharded.rule import Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.scalapack import Matrix
from jaxmpi._jax.operations.sharded.shards import Arrays

_SUMS_FOR_A_COLUMN = 3


def _reflectors(site: Site, matrix: Matrix, shard: jax.Array) -> Arrays:
    grid, room = matrix.grid, (matrix.local_shape[:1], shard.dtype)
    blocks = matrix.move.there(shard)
    blocks, own, _ = scalapack.call("geqrf", site, matrix, matrix, [blocks], [room])
    own = jnp.where(grid.place(lax.axis_index(grid.axes), 0) == 0, own, 0)
    taus = jnp.zeros(matrix.order, own.dtype).at[grid.indices(matrix.shape[1], 1)]
    return matrix.move.back(blocks), lax.psum(taus.set(own, mode="drop"), grid.axes)


def _q(site: Site, matrix: Matrix, shard: jax.Array, taus: jax.Array) -> jax.Array:
    own = taus.at[matrix.grid.indices(matrix.shape[1], 1)].get(mode="fill", fill_value=0)
    blocks, *_ = scalapack.call("orgqr", site, matrix, matrix, [matrix.move.there(shard), own])
    return matrix.move.back(blocks)


def _plans(site: Site) -> Iterator[Plan]:
    is_factoring = stablehlo.kind_of(site.operation) == "geqrf"
    matrix = Matrix(site.operands[0], (site.results if is_factoring else site.operands)[1].size)
    cost = scalapack.cost(lapack_costs.of_call(site), matrix, _SUMS_FOR_A_COLUMN)
    cost += 2 * matrix.cost_of_move + scalapack.cost_of_reflectors(matrix, site.operands[0].dtype)
    alone, with_taus = [matrix.spec], [matrix.spec, ((),)]
    if matrix.fits:
        body = functools.partial(_reflectors if is_factoring else _q, site, matrix)
        specs = (alone, with_taus) if is_factoring else (with_taus, alone)
        yield Plan("ScaLAPACK", body, *specs, cost, needs_scalapack=True)


register(
    Rule(
        ("geqrf", "orgqr", "ungqr"),
        _plans,
        lapack_costs.in_xla,
        may_cover=scalapack.is_one_matrix,
        keeps_spec=True,
        constraints=scalapack.split_rows,
        least_share=scalapack.LEAST_SHARE,
    )
)
