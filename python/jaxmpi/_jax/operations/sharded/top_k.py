"""lax.top_k. Each device takes its own best, and all pick from those."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._jax.operations.sharded import shards, sort
from jaxmpi._jax.operations.sharded.rule import Axes, Plan, Rule, Site


def _plan(site: Site) -> Plan | None:
    layout, size, k = site.operands[0].layout, site.operands[0].shape[-1], site.results[0].shape[-1]
    if not any(layout):
        return None
    if not (axes := layout[-1]):  # XLA would gather the other dimensions.
        return Plan(functools.partial(lax.top_k, k=k), [layout], [layout] * 2)
    if k * shards.devices(axes) > size // shards.devices(axes):
        return Plan(functools.partial(_by_sorting, k, axes, size), [layout], [layout] * 2)
    body = functools.partial(_from_each_best, k, axes, size)
    return Plan(body, [layout], [(*layout[:-1], ())] * 2)


def _from_each_best(k: int, axes: Axes, size: int, array: jax.Array) -> Any:
    last, first = array.ndim - 1, lax.axis_index(axes) * array.shape[-1]
    array = shards.with_padding(_least(array.dtype), array, last, axes, size)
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


def _by_sorting(k: int, axes: Axes, size: int, array: jax.Array) -> Any:
    last = array.ndim - 1
    places = shards.places(array.shape, last, axes).astype(jnp.int32)
    _, *both = sort.on_shard(1, last, axes, size, ~sort.in_total_order(array), array, places)
    return [shards.resplit(each, last, k, axes) for each in both]


RULE = Rule("chlo.top_k", _plan, keeps_layout=True)
