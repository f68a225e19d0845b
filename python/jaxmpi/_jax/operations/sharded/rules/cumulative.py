"""Runs cumsum and its kin along a sharded axis.

    before:  x = all_gather(shard)
             result[i] = sum(x[: i + 1]), for each index i of this device

    after:   own = cumsum(shard)
             totals = all_gather(own[-1])
             result = own + sum(totals[:device])

Two other plans scan complete lines: one deals the lines out by an all-to-all, and one gathers them.
"""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import costs, kernels, lines, resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes
from jaxmpi._jax.private import mlir

_Function = Callable[..., jax.Array]
_COMBINE: dict[_Function, _Function] = {
    lax.cumsum: lax.add,
    lax.cumprod: lax.mul,
    lax.cummax: lax.max,
    lax.cummin: lax.min,
    lax.cumlogsumexp: jnp.logaddexp,
}


def _plans(site: Site) -> Iterator[Plan]:
    """JAX lowers a scan to a window as long as the axis, which starts from the identity."""
    array, result = site.operands[0], site.results[0]
    found = _axis_and_direction(site.operation)
    array = array if array.axes else array.split_by(result.spec)
    if not (found and array.spec[found[0]] and (scan := _scan_of(site.operation, array.dtype))):
        return
    axis, axes = found[0], array.spec[found[0]]
    facts, devices = (scan, *found, axes, array.shape[axis]), shards.devices(axes)
    specs = [array.spec, ()], [array.spec]

    totals = array.shard_bytes / array.shard_shape[axis]
    cost = _cost_of_scan(array) + costs.all_gather(totals, devices)
    cost += costs.transpose(totals * devices).holding(totals * devices)
    yield Plan("adding the totals of others", functools.partial(_by_totals, *facts), *specs, cost)

    cost = _cost_of_scan(array)
    cost += lines.cost_of_dealing(array.shard_shape, axis, axes, array.dtype.itemsize)
    yield Plan("an all-to-all of lines", functools.partial(_by_lines, *facts), *specs, cost)

    gathered = array.split_by(shards.with_entry(array.spec, axis, ()))
    cost = _cost_of_scan(gathered) + Cost(held=gathered.shard_bytes)
    body = functools.partial(_locally, scan, *found)
    yield Plan("scanning whole lines", body, [gathered.spec, ()], [gathered.spec], cost)


def _cost_of_scan(array: Array) -> Cost:
    return costs.nanoseconds(2 * array.shard_size).holding(array.shard_bytes)


def _cost_in_xla(site: Site) -> Cost:
    """Each device gets all earlier elements, and adds up a whole window for each of its own."""
    array, found = site.operands[0], _axis_and_direction(site.operation)
    assert found
    axis, result = found[0], site.results[0]
    gathered = array.split_by(shards.with_entry(array.spec, axis, ()))
    gather = resharding.cost(array, gathered.spec)
    if not result.spec[axis]:
        return gather + _cost_of_scan(gathered)
    windows = costs.nanoseconds(result.shard_size * max(2, array.shape[axis] / 10))
    return gather + windows.holding(gathered.shard_bytes)


def _axis_and_direction(window: ir.Operation) -> tuple[int, bool] | None:
    shape = window.operands[0].type.shape
    if len(window.results) > 1 or not shape:
        return None
    sizes = mlir.numbers(window, "window_dimensions")
    axis = int(np.argmax(sizes))
    steps = ("window_strides", "base_dilations", "window_dilations")
    is_dense = all({*mlir.numbers(window, n)} == {1} for n in steps if n in window.attributes)
    is_line = sizes == shards.with_entry([1] * len(shape), axis, shape[axis])
    if not (is_dense and is_line and "padding" in window.attributes):
        return None
    padding = np.reshape(mlir.numbers(window, "padding"), (-1, 2))
    is_one_sided = np.count_nonzero(padding) == 1 and padding[axis].sum() == shape[axis] - 1
    return (axis, bool(padding[axis, 1])) if is_one_sided else None


def _scan_of(window: ir.Operation, dtype: np.dtype) -> _Function | None:
    if not jnp.issubdtype(dtype, jnp.number):
        return None
    scans = [s for s in _COMBINE if s is not lax.cumlogsumexp or jnp.issubdtype(dtype, jnp.inexact)]
    return next((each for each in scans if stablehlo.is_like(window, each, dtype)), None)


def _locally(
    scan: _Function, axis: int, reverse: bool, array: jax.Array, *_: jax.Array
) -> jax.Array:
    if scan is lax.cumsum and axis == array.ndim - 1 and array.dtype in kernels.SUMMED:
        return kernels.cumsum(array, reverse)
    return scan(array, axis=axis, reverse=reverse)


def _by_lines(
    scan: _Function, axis: int, reverse: bool, axes: Axes, size: int, *operands: jax.Array
) -> Arrays:
    along_rows = functools.partial(scan, axis=1, reverse=reverse)
    return lines.on_dealt(along_rows, operands[:1], axis, axes, size)


def _by_totals(
    scan: _Function, axis: int, reverse: bool, axes: Axes, size: int, *operands: jax.Array
) -> jax.Array:
    (array, identity), count, me = operands, shards.devices(axes), lax.axis_index(axes)
    own = _locally(scan, axis, reverse, shards.with_padding(identity, array, axis, axes, size))
    totals = lax.all_gather(lax.index_in_dim(own, 0 if reverse else -1, axis), axes)
    previous = me + (1 if reverse else -1)
    before = scan(totals, axis=0, reverse=reverse)[jnp.clip(previous, 0, count - 1)]
    return jnp.where((previous < 0) | (previous == count), own, _COMBINE[scan](before, own))


register(
    Rule(
        ("stablehlo.reduce_window",),
        _plans,
        _cost_in_xla,
        may_cover=lambda window: bool(_axis_and_direction(window)),
        least_share=1 / 16,  # XLA's way takes time by the square of the length.
    )
)
