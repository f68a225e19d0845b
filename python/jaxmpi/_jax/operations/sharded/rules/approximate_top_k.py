"""Runs lax.approx_max_k and lax.approx_min_k along a sharded axis.

    before:  approx_max_k(all_gather(shard), k)
    after:   approx_max_k(all_gather(approx_max_k(shard, k)), k)

On a CPU these are exact: XLA gathers the array and sorts it. Here each device takes its own best,
and all pick from those.
"""

import functools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import costs, lines, resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.rules import sort
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes
from jaxmpi._jax.private import mlir


def _axis_of(site: Site) -> int:
    return int(ir.IntegerAttr(mlir.options_of(site.operation)["reduction_dim"]).value)


def _plans(site: Site) -> Iterator[Plan]:
    """The operands are the values, their places, and the worst of each."""
    array, axis = site.operands[0], _axis_of(site)
    axes, k = array.spec[axis], site.results[0].shape[axis]
    if not (axes and k <= array.shard_shape[axis]):
        return
    is_max = "_gt_" in str(site.operation.attributes["called_computations"])
    pick = functools.partial(
        lax.approx_max_k if is_max else lax.approx_min_k, k=k, reduction_dimension=axis
    )
    best = lines.count(array.shard_shape, axis) * k * (array.dtype.itemsize + 4)
    cost = _cost_of_sorting(array, axis) + costs.all_gather(best, shards.devices(axes))
    body = functools.partial(_from_each_best, pick, axis, axes, array.shape[axis])
    results = [shards.with_entry(array.spec, axis, ())] * 2
    yield Plan("picking from each device's best", body, [array.spec] * 2 + [()] * 2, results, cost)


def _cost_of_sorting(array: Array, axis: int) -> Cost:
    shape = array.shard_shape
    cost = sort.cost_of_comparing(lines.count(shape, axis), shape[axis])
    return cost.holding(math.prod(shape) * (array.dtype.itemsize + 4))


def _cost_in_xla(site: Site) -> Cost:
    array, axis = site.operands[0], _axis_of(site)
    sorted = array.split_by(resharding.without_dimension(array, axis))
    return resharding.cost(array, sorted.spec) + _cost_of_sorting(sorted, axis)


def _from_each_best(
    pick: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    axis: int,
    axes: Axes,
    size: int,
    *operands: jax.Array,
) -> Arrays:
    values, places, worst, _ = operands
    values, chosen = pick(shards.with_padding(worst, values, axis, axes, size))
    offers = values, jnp.take_along_axis(places, chosen, axis)
    values, places = lax.all_gather(offers, axes, axis=axis, tiled=True)
    values, chosen = pick(values)
    return values, jnp.take_along_axis(places, chosen, axis)


register(Rule((stablehlo.APPROXIMATE_TOP_K,), _plans, _cost_in_xla))
