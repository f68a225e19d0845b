"""lax.top_k. Each device takes its own best, and all pick from those."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._jax.operations.sharded import shards, sort
from jaxmpi._jax.operations.sharded.rule import Axes, Layout, Rule, Site


def _replace(site: Site, array: jax.Array) -> Any:
    layout, shape = site.operands[0].layout, site.results[0].shape
    if not any(layout):
        return None
    k, axes, size = shape[-1], layout[-1], array.shape[-1]
    if not axes:  # XLA would gather the other dimensions.
        body = functools.partial(lax.top_k, k=k)
    elif k * shards.devices(axes) <= size // shards.devices(axes):
        body = functools.partial(_from_each_best, k, axes, size)
    else:
        return _by_sorting(array, k, layout)
    return shards.run(body, [(array, layout, 0)], [(shape, (*layout[:-1], ()))] * 2)


def _from_each_best(k: int, axes: Axes, size: int, array: jax.Array) -> Any:
    last, first = array.ndim - 1, lax.axis_index(axes) * array.shape[-1]
    if size % shards.devices(axes):
        is_padding = first + jnp.arange(array.shape[-1]) >= size
        array = jnp.where(is_padding, _least(array.dtype), array)
    values, places = lax.top_k(array, k)
    values, places = lax.all_gather((values, places + first), axes, axis=last, tiled=True)
    values, chosen = lax.top_k(values, k)
    return values, jnp.take_along_axis(places, chosen, last)


def _least(dtype: Any) -> Any:
    """top_k puts a NaN whose sign is set below all else."""
    if not jnp.issubdtype(dtype, jnp.floating):
        return dtype != jnp.bool_ and jnp.array(jnp.iinfo(dtype).min, dtype)
    bits = jnp.finfo(dtype).bits
    return lax.bitcast_convert_type(jnp.array(2**bits - 1, f"uint{bits}"), dtype)


def _by_sorting(array: jax.Array, k: int, layout: Layout) -> Any:
    last = array.ndim - 1
    arrays = ~sort.in_total_order(array), array, lax.broadcasted_iota(jnp.int32, array.shape, last)
    return shards.run(
        lambda *both: [shards.resplit(each, k, layout[-1]) for each in both],
        [(each, layout, 0) for each in sort.sort(arrays, 1, last, layout)[1:]],
        [((*array.shape[:-1], k), layout)] * 2,
    )


RULE = Rule("chlo.top_k", _replace)
