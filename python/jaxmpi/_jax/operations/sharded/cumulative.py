"""cumsum and its kin. Each device scans its shard, and adds the totals of those before it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._jax.operations.sharded import kernels, lines, shards, stablehlo
from jaxmpi._jax.operations.sharded.rule import Axes, Plan, Rule, Site

_Function = Callable[..., Any]
_COMBINE: dict[_Function, _Function] = {
    lax.cumsum: lax.add,
    lax.cumprod: lax.mul,
    lax.cummax: lax.max,
    lax.cummin: lax.min,
    lax.cumlogsumexp: jnp.logaddexp,
}


def _plan(site: Site) -> Plan | None:
    """JAX lowers a scan to a window as long as the axis, which starts from the identity."""
    array, result = site.operands[0], site.results[0]
    found = _axis_and_direction(site.operation)
    layout = array.layout if any(array.layout) else result.layout
    if not found or not layout[found[0]] or not (scan := _scan_of(site.operation, array.dtype)):
        return None
    body = functools.partial(_on_shard, scan, *found, layout[found[0]], array.shape[found[0]])
    return Plan(body, [layout, ()], [layout])


def _axis_and_direction(window: Any) -> tuple[int, bool] | None:
    shape = window.operands[0].type.shape
    if len(window.results) > 1 or not shape:
        return None
    sizes = stablehlo.numbers(window, "window_dimensions")
    axis = int(np.argmax(sizes))
    steps = ("window_strides", "base_dilations", "window_dilations")
    is_dense = all({*stablehlo.numbers(window, n)} == {1} for n in steps if n in window.attributes)
    is_line = sizes == shards.with_entry([1] * len(shape), axis, shape[axis])
    if not (is_dense and is_line and "padding" in window.attributes):
        return None
    padding = np.reshape(list(window.attributes["padding"]), (-1, 2))
    is_one_sided = np.count_nonzero(padding) == 1 and padding[axis].sum() == shape[axis] - 1
    return (axis, bool(padding[axis, 1])) if is_one_sided else None


def _scan_of(window: Any, dtype: Any) -> _Function | None:
    if not jnp.issubdtype(dtype, jnp.number):
        return None
    scans = [s for s in _COMBINE if s is not lax.cumlogsumexp or jnp.issubdtype(dtype, jnp.inexact)]
    return next((each for each in scans if stablehlo.is_like(window, each, dtype)), None)


def _on_shard(
    scan: _Function,
    axis: int,
    reverse: bool,
    axes: Axes,
    size: int,
    array: jax.Array,
    identity: jax.Array,
) -> Any:
    count, me = shards.devices(axes), lax.axis_index(axes)
    if array.shape[axis] < count <= lines.count(array.shape, axis):  # The totals would be larger.
        along_rows = functools.partial(scan, axis=1, reverse=reverse)
        return lines.on_whole(along_rows, [array], axis, axes, size)
    array = shards.with_padding(identity, array, axis, axes, size)
    is_plain = scan is lax.cumsum and axis == array.ndim - 1 and array.dtype in kernels.SUMMED
    own = kernels.cumsum(array, reverse) if is_plain else scan(array, axis=axis, reverse=reverse)
    totals = lax.all_gather(lax.index_in_dim(own, 0 if reverse else -1, axis), axes)
    previous = me + (1 if reverse else -1)
    before = scan(totals, axis=0, reverse=reverse)[jnp.clip(previous, 0, count - 1)]
    return jnp.where((previous < 0) | (previous == count), own, _COMBINE[scan](before, own))


# XLA's own way takes time by the square of the length, so this starts at smaller arrays.
RULE = Rule(
    "stablehlo.reduce_window", _plan, lambda w: bool(_axis_and_direction(w)), least_share=1 / 16
)
