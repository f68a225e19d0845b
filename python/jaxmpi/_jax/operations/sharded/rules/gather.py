"""Runs x[indices], where the table `x` and the indices are split over the same devices.

    before:  result = all_gather(table)[indices]

    after:   asked = send each index to the device that holds its element
             result = send table[asked] back, and put it in the order of the indices

If the table is the larger, XLA gathers the indices instead, and sums all rows on every device.
A second plan gathers a table that is small beside the result.
"""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._jax.operations.sharded import costs, kernels, resharding, shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.indexing import (
    CACHE_BYTES,
    Access,
    Answer,
    Bring,
    access_of,
    cost_of_summing_replicated,
    in_rounds,
)
from jaxmpi._jax.operations.sharded.rule import Plan, Rule, Site, Ties, register

# Nanoseconds for an index. XLA's own code waits for each row that is not in the cache.
_READING, _READING_A_ROW = 1, 12


def _plans(site: Site) -> Iterator[Plan]:
    access = access_of(site)
    if access.is_crossed and access.is_covered:
        of_indices, of_rows = access.specs(access.indices.spec[:-1])
        indices, rows = access.indices.split_by(of_indices), access.rows.split_by(of_rows)
        cost = access.cost_of_travel(of_indices, of_rows)
        cost += access.cost_on_one_device(rows, _READING)
        # The rows are put back into the order of their indices, which is kept for that.
        cost += costs.copy(rows.shard_bytes / 2).holding(4 * indices.shard_size)
        body = functools.partial(_gather, access)
        yield Plan("sending each index", body, [access.table.spec, of_indices], [of_rows], cost)
    if access.is_crossed and access.table.bytes < access.rows.shard_bytes:
        table = access.gathered_over(access.axes)[0]
        cost = access.cost_on_one_device(access.rows, _READING)
        specs = [table.spec, access.indices.spec], [access.rows.spec]
        yield Plan("gathering the small table", None, *specs, cost)


def _ties(site: Site) -> Ties:
    """Where no operand says how, the rows are split over the same devices as the table."""
    access = access_of(site)
    return (
        access.ties(tables=(0,))
        if not any(access.rows.spec[at] for at in access.index_dims)
        else ()
    )


def cost_in_xla(site: Site) -> Cost:
    """It gathers the table, or it gathers the indices and sums all rows, whichever is smaller."""
    access = access_of(site)
    table, indices, rows = access.gathered_over(access.axes)
    is_slow = table.bytes > CACHE_BYTES and math.prod(access.window) * table.dtype.itemsize >= 32
    each = _READING_A_ROW if is_slow else _READING
    by_table = resharding.cost(access.table, table.spec)
    by_table += access.cost_on_one_device(access.rows, each)
    by_rows = resharding.cost(access.indices, indices.spec) + access.cost_on_one_device(rows, each)
    by_rows += cost_of_summing_replicated(rows, access.axes)
    is_smaller = table.shard_bytes <= indices.shard_bytes + rows.shard_bytes
    return by_table if is_smaller or not access.takes_single_rows else by_rows


def _gather(access: Access, table: jax.Array, indices: jax.Array) -> jax.Array:
    for at, extra in access.overhangs.items():
        halo = shards.shift(lax.slice_in_dim(table, 0, extra, axis=at), access.table.spec[at], -1)
        table = jnp.concatenate([table, halo], at)
    device, places, _ = access.locate(indices)
    count, window = len(places), access.local_window
    order = jnp.arange(count, dtype=jnp.int32 if count < 2**31 else jnp.int64)
    (places, order), sizes = kernels.counting_sort(
        [places, order], device, shards.devices(access.axes)
    )
    numbers = lax.GatherDimensionNumbers(*access.local_numbers())

    takes_rows = numbers[1:3] == ((0,), (0,)) and window[1:] == table.shape[1:]

    def serve(rows: jax.Array, bring: Bring, answer: Answer) -> jax.Array:
        asked = bring(places, 0)
        if takes_rows:
            return answer(kernels.take(table, asked[:, 0]), rows)
        return answer(lax.gather(table, asked, numbers, window, mode="clip"), rows)

    row = [window[at] for at in access.kept]
    rows = in_rounds(
        serve, kernels.empty((count, *row), table.dtype, sizes), sizes, count, access.axes
    )
    back = jnp.empty_like(order).at[order].set(jnp.arange(count, dtype=order.dtype))
    rows = kernels.take(rows, back)
    return rows.reshape(*indices.shape[:-1], *row).transpose(np.argsort(access.order))


register(Rule(("stablehlo.gather",), _plans, cost_in_xla, ties=_ties))
