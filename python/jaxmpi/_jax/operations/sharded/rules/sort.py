"""Sorts along a sharded axis.

    before:  result = own_part(sort(all_gather(shard)))

    after:   ordered = sort(shard)
             cuts = where each device's piece starts in `ordered`, which all search together
             result = sort(ragged_all_to_all(ordered, cuts))

Equal keys are cut by the device that they come from, so the sort is stable and no device gets more
than a shard, whatever the keys. If there are many lines to sort, they are dealt out instead.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._jax.operations.bits import in_whole_bytes
from jaxmpi._jax.operations.sharded import costs, kernels, lines, resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes
from jaxmpi._jax.private import mlir

_SORT_BITS = 11  # A pass fills 2048 buckets, whose ends stay in the cache.
_SEARCH_BITS = 4  # A round of the search sums 17 counts for each cut.


def _axis_of(site: Site) -> int:
    return int(mlir.number(site.operation, "dimension") % len(site.operands[0].shape))


def _plans(site: Site) -> Iterator[Plan]:
    axis, dtypes = _axis_of(site), [each.dtype for each in site.operands]
    if not (spec := next((each.spec for each in site.arrays if each.spec[axis]), None)):
        return
    counts = range(1, len(dtypes) + 1)
    if keys := next((n for n in counts if stablehlo.is_like(site.operation, _by(n), *dtypes)), 0):
        body = functools.partial(on_shard, keys, axis, spec[axis], site.operands[0].shape[axis])
        cost = cost_on_shard(keys, axis, [each.split_by(spec) for each in site.operands])
        yield Plan("exchanging pieces", body, [spec] * len(dtypes), [spec] * len(dtypes), cost)


def cost_of_comparing(lines: float, length: int) -> Cost:
    """Prices XLA's own sort on one device."""
    return costs.nanoseconds(6 * lines * length * math.log2(length))


def _cost_in_xla(site: Site) -> Cost:
    axis, first = _axis_of(site), max(site.operands, key=lambda each: len(each.axes))
    spec = resharding.without_dimension(first, axis)
    sorted = [each.split_by(spec) for each in site.results]
    cost = cost_of_comparing(lines.count(sorted[0].shard_shape, axis), first.shape[axis])
    cost += resharding.cost_of_all(site.operands, [spec] * len(sorted))
    back = resharding.cost_of_all(sorted, [each.spec for each in site.results])
    # It sorts in place, so an array that keeps its sharding is gathered right into the result.
    pairs = zip(sorted, site.results, strict=True)
    return (cost + back).holding(sum(old.shard_bytes for old, new in pairs if old.spec != new.spec))


def cost_on_shard(keys: int, axis: int, arrays: Sequence[Array]) -> Cost:
    shape, axes = arrays[0].shard_shape, arrays[0].spec[axis]
    item_bytes, devices = sum(each.dtype.itemsize for each in arrays), shards.devices(axes)
    if _has_many_lines(shape, axis, axes):
        sort = cost_of_comparing(lines.dealt_to_each(shape, axis, axes), arrays[0].shape[axis])
        return sort + lines.cost_of_dealing(shape, axis, axes, item_bytes)
    count, rows = math.prod(shape), lines.count(shape, axis)
    bits = [8 * each.dtype.itemsize for each in arrays[:keys]]
    passes = 2 * (sum(math.ceil(each / _SORT_BITS) for each in bits) + (rows > 1))
    one_pass = costs.nanoseconds(count * (2 + len(arrays)) + 10_000)
    counts = devices * rows * ((1 << _SEARCH_BITS) + 1)
    one_round = costs.all_reduce(8 * counts, devices).holding(32 * counts)
    one_round += costs.nanoseconds(shape[axis].bit_length() * (4 * counts + 1000))
    exchange = costs.all_to_all(count * item_bytes, devices) + 3 * costs.all_to_all(8, devices)
    digits = Cost(held=count * (2 + 2 * (rows > 1)))
    return passes * one_pass + sum(bits) / _SEARCH_BITS * one_round + exchange + digits


def _has_many_lines(shape: Sequence[int], axis: int, axes: Axes) -> bool:
    """The search for their cuts would then take more room than the lines."""
    few = min(shards.devices(axes), max(8, shape[axis] >> _SEARCH_BITS))
    return lines.count(shape, axis) >= few


@functools.cache
def _by(keys: int) -> Callable[..., Arrays]:
    return lambda *arrays: lax.sort(arrays, num_keys=keys)


def on_shard(keys: int, axis: int, axes: Axes, size: int, *arrays: jax.Array) -> Arrays:
    """Sorts as lax.sort does, along an axis of that size."""
    if _has_many_lines(arrays[0].shape, axis, axes):
        return lines.on_dealt(_by(keys), arrays, axis, axes, size)
    padded = [shards.with_padding(_greatest(a.dtype), a, axis, axes, size) for a in arrays[:keys]]
    moved = [lines.to_end(each, axis) for each in (*padded, *arrays[keys:])]
    rows = _sort_rows([each.reshape(-1, each.shape[-1]) for each in moved], keys, axes)
    return [lines.from_end(each.reshape(moved[0].shape), axis) for each in rows]


def _greatest(dtype: np.dtype) -> jax.typing.ArrayLike:
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return complex(jnp.nan, jnp.nan)
    if jnp.issubdtype(dtype, jnp.floating):
        return jnp.nan if jnp.finfo(dtype).bits >= 8 else jnp.finfo(dtype).max
    return dtype == jnp.bool_ or jnp.array(jnp.iinfo(dtype).max, dtype)


def _words(keys: Arrays) -> list[jax.Array]:
    """Numbers in the keys' order whose digits the kernels know, the most significant first."""
    parts = [(k.real, k.imag) if jnp.iscomplexobj(k) else (k,) for k in keys]
    return list(map(_word, itertools.chain(*parts)))


def _word(key: jax.Array) -> jax.Array:
    if kernels.has_digits(key.dtype):
        return key
    if jnp.issubdtype(key.dtype, jnp.floating):
        key = key.astype(jnp.float32) if key.dtype.itemsize == 1 else key
        word = in_total_order(jnp.where(key == 0, 0, key))
        return jnp.where(jnp.isnan(key), ~jnp.zeros_like(word), word)
    return in_total_order(key)


def in_total_order(array: jax.Array) -> jax.Array:
    """Unsigned integers that tell all values apart, also the zeros and the NaNs."""
    wide = array.astype(in_whole_bytes(array.dtype))
    word = lax.bitcast_convert_type(wide, f"u{wide.dtype.itemsize}")
    top = jnp.array(1 << 8 * word.dtype.itemsize - 1, word.dtype)
    if jnp.issubdtype(wide.dtype, jnp.floating):
        return jnp.where(word >= top, ~word, word ^ top)
    return word ^ top if jnp.issubdtype(wide.dtype, jnp.signedinteger) else word


def _sort_rows(arrays: Arrays, keys: int, axes: Axes) -> Arrays:
    arrays = _radix_sort(arrays, keys)
    rows, size = arrays[0].shape
    starts = _cuts(arrays[:keys], axes)
    sizes = jnp.diff(starts, axis=0, append=size)
    first = jnp.arange(rows) * size
    tables = first + starts, sizes, first + _sum_before(sizes, axes), shards.swap(sizes, axes)
    flat = [each.ravel() for each in arrays]
    exchange = functools.partial(lax.ragged_all_to_all, axis_name=axes)
    moved = [
        exchange(each, kernels.empty(each.shape, each.dtype, each), *map(jnp.ravel, tables))
        for each in flat
    ]
    return _radix_sort([each.reshape(rows, size) for each in moved], keys)


def _sum_before(counts: jax.Array, axes: Axes) -> jax.Array:
    """Sums over the devices before this one. The first axis has an entry for each device."""
    # XLA's own cumsum would take a third of the time to compile a sort.
    all = shards.swap(counts, axes)
    sums = kernels.transpose(kernels.cumsum(kernels.transpose(all, 1, 0), reverse=False), 1, 0)
    return shards.swap(sums, axes) - counts


def _radix_sort(arrays: Arrays, keys: int) -> Arrays:
    """Sorts each row."""
    shape, flat = arrays[0].shape, [each.ravel() for each in arrays]
    row = [lax.broadcasted_iota(jnp.uint16, shape, 0).ravel()] * (shape[0] > 1)
    flat += row
    for place, word in reversed(list(enumerate(_words(flat[:keys])))):
        for shift in range(0, 8 * word.dtype.itemsize, _SORT_BITS):
            digits = kernels.digits(_words(flat[:keys])[place], shift, _SORT_BITS)
            flat = list(kernels.counting_sort(flat, digits, 1 << _SORT_BITS)[0])
    if row:
        flat = list(kernels.counting_sort(flat[:-1], flat[-1], shape[0])[0])
    return [each.reshape(shape) for each in flat]


def _cuts(keys: Arrays, axes: Axes) -> jax.Array:
    """Finds where each device's piece starts in each row of this sorted shard.

    The key at each cut is found digit by digit. `low` to `high` holds the elements that agree with
    it so far, and `wanted` is how many of those, on all devices, belong before the cut.
    """
    count, (rows, size) = shards.devices(axes), keys[0].shape

    def narrow(word: jax.Array, state: jax.Array, shift: jax.Array) -> tuple[jax.Array, None]:
        low, high, wanted = state
        own = kernels.count_lesser_digits(word, shift, _SEARCH_BITS, low, high)
        before = lax.psum(own, axes)
        # The counts grow with the digit. The last that fits is the new start, and the next the end.
        fits = before <= wanted[..., None]
        after = jnp.where(fits, own[..., -1:], own)
        start, end, passed = jnp.stack([fits * own, -after, fits * before]).max(-1)
        return jnp.stack([low + start, low - end, wanted - passed]), None

    first = np.stack(np.broadcast_arrays(0, size, size * np.arange(count, dtype=np.int64)))
    state = jnp.broadcast_to(first[:, :, None], (3, count, rows))
    for word in _words(keys):
        shifts = np.arange(0, 8 * word.dtype.itemsize, _SEARCH_BITS, dtype=np.int64)
        state, _ = lax.scan(functools.partial(narrow, word), state, shifts, reverse=True)
    low, high, wanted = state
    return jnp.clip(low + wanted - _sum_before(high - low, axes), low, high)


register(Rule(("stablehlo.sort",), _plans, _cost_in_xla, keeps_spec=True))
