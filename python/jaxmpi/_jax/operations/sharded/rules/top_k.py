"""Runs lax.top_k on a sharded array.

    before:  top_k(all_gather(shard), k)
    after:   top_k(all_gather(top_k(shard, k)), k)

Each device takes its own best, and all pick from those. For a large k, another plan sorts the array
on its shards. If only other axes than the last are sharded, nothing has to move.
"""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._jax.operations.sharded import costs, resharding, shards, window_copies
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.rules import sort
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes


def _plans(site: Site) -> Iterator[Plan]:
    (array,), k = site.operands, site.results[0].shape[-1]
    spec, axes, size = array.spec, array.spec[-1], array.shape[-1]
    if not array.axes:
        return
    if not axes:  # XLA would gather the other dimensions.
        body, cost = functools.partial(lax.top_k, k=k), _cost_of_picking(array, k)
        yield Plan("picking in each line", body, [spec], [spec] * 2, cost)
        return
    if k <= array.shard_shape[-1]:
        devices, best = shards.devices(axes), math.prod(array.shard_shape[:-1]) * k
        offers = Array((best // k, k * devices), array.dtype, ((), ()))
        gather = costs.all_gather(best * (array.dtype.itemsize + 4), devices)
        cost = _cost_of_picking(array, k) + gather + _cost_of_picking(offers, k)
        cost += costs.transpose(gather.held).holding(gather.held)
        body = functools.partial(_from_each_best, k, axes, size)
        yield Plan("picking from each device's best", body, [spec], [(*spec[:-1], ())] * 2, cost)
    triple = [array, array, array._replace(dtype=np.dtype(np.int32))]
    cost = sort.cost_on_shard(1, len(spec) - 1, triple)
    cost += Cost(held=sum(each.shard_bytes for each in triple))
    yield Plan("sorting", functools.partial(_by_sorting, k, axes, size), [spec], [spec] * 2, cost)


def _cost_of_picking(array: Array, k: int) -> Cost:
    """XLA has a kernel for float32, and sorts any other type together with its places."""
    rows, length = math.prod(array.shard_shape[:-1]), array.shard_shape[-1]
    if array.dtype == np.float32:
        return costs.nanoseconds(array.shard_size) + sort.cost_of_comparing(rows, 2 * k)
    return sort.cost_of_comparing(rows, length).holding(array.shard_bytes + 4 * array.shard_size)


def _cost_in_xla(site: Site) -> Cost:
    gathering = resharding.cost_of_running_replicated(site.operands, site.results)
    return gathering + _cost_of_picking(site.operands[0].replicated(), site.results[0].shape[-1])


def _from_each_best(k: int, axes: Axes, size: int, array: jax.Array) -> tuple[jax.Array, jax.Array]:
    last, first = array.ndim - 1, lax.axis_index(axes) * array.shape[-1]
    array = shards.with_padding(_least(array.dtype), array, last, axes, size)
    values, places = lax.top_k(array, k)
    values, places = lax.all_gather((values, places + first), axes, axis=last, tiled=True)
    values, chosen = lax.top_k(values, k)
    return values, jnp.take_along_axis(places, chosen, last)


def _least(dtype: np.dtype) -> jax.typing.ArrayLike:
    """top_k puts a NaN whose sign is set below all else."""
    if not jnp.issubdtype(dtype, jnp.floating):
        return dtype != jnp.bool_ and jnp.array(jnp.iinfo(dtype).min, dtype)
    bits = jnp.finfo(dtype).bits
    return lax.bitcast_convert_type(jnp.array(2**bits - 1, f"uint{bits}"), dtype)


def _by_sorting(k: int, axes: Axes, size: int, array: jax.Array) -> Arrays:
    last = array.ndim - 1
    places = shards.places(array.shape, last, axes).astype(jnp.int32)
    _, *both = sort.on_shard(1, last, axes, size, ~sort.in_total_order(array), array, places)
    return [window_copies.resplit(each, size, k, axes) for each in both]


register(Rule(("chlo.top_k",), _plans, _cost_in_xla, keeps_spec=True))
