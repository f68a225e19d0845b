"""What the rules are written with."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._jax.operations.sharded.kernels import transpose
from jaxmpi._jax.operations.sharded.rule import Axes, Layout

Arrays = Sequence[jax.Array]


def devices(axes: Axes) -> int:
    return math.prod(jax.sharding.get_abstract_mesh().shape[each] for each in axes)


def length(size: int, axes: Axes) -> int:
    """Of a shard. As in XLA, the last ones are padded."""
    return -(-size // devices(axes))


def local_shape(shape: Iterable[int], layout: Layout) -> tuple[int, ...]:
    return tuple(map(length, shape, layout))


def with_entry(entries: Sequence[Any], place: int, entry: Any) -> tuple[Any, ...]:
    return (*entries[:place], entry, *entries[place + 1 :])


def resized(array: jax.Array, shape: Iterable[int]) -> jax.Array:
    """Padded with zeros or cut, at the end of each dimension."""
    ends = [(0, new - old, 0) for new, old in zip(shape, array.shape, strict=True)]
    if all(end <= 0 for _, end, _ in ends):
        return array[tuple(slice(end or None) for _, end, _ in ends)]
    return lax.pad(array, jnp.zeros((), array.dtype), ends)


def places(shape: Sequence[int], axis: int, axes: Axes) -> jax.Array:
    """For each element of a shard, its index in the whole array along that axis."""
    first = lax.axis_index(axes).astype(jnp.int64) * shape[axis]
    return first + lax.broadcasted_iota(jnp.int64, shape, axis)


def with_padding(fill: Any, array: jax.Array, axis: int, axes: Axes, size: int) -> jax.Array:
    if size % devices(axes) == 0:
        return array
    return jnp.where(places(array.shape, axis, axes) < size, array, jnp.array(fill, array.dtype))


def swap(array: jax.Array, axes: Axes, axis: int = 0) -> Any:
    """Device i gets entry i of that axis from each device."""
    return lax.all_to_all(array, axes, axis, axis)


def lines(shape: Sequence[int], axis: int) -> int:
    """A line is all the elements that differ only in their index on that axis."""
    return math.prod(with_entry(shape, axis, 1))


def to_end(array: jax.Array, axis: int) -> jax.Array:
    """As jnp.moveaxis(array, axis, -1)."""
    before, size, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    moved = transpose(array.reshape(1, -1, size, math.prod(after)), 0, 1, 3, 2)
    return moved.reshape(*before, *after, size)


def from_end(array: jax.Array, axis: int) -> jax.Array:
    before, after, size = array.shape[:axis], array.shape[axis:-1], array.shape[-1]
    moved = transpose(array.reshape(1, -1, math.prod(after), size), 0, 1, 3, 2)
    return moved.reshape(*before, size, *after)


def on_whole_lines(
    function: Callable[..., Any], arrays: Arrays, axis: int, axes: Axes, size: int
) -> list[jax.Array]:
    """Deals out the lines of a sharded axis, applies the function to rows, and takes them back."""
    count, shape = devices(axes), arrays[0].shape
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    # Splitting what lies outermost moves the longest pieces, and pads the least if it is long.
    waste = [length(each, axes) * count / each for each in (before, after)]
    if min(waste) > 1.125 and min(before, after) > 1:
        moved = [to_end(each, axis) for each in arrays]
        made = on_whole_lines(function, moved, len(shape) - 1, axes, size)
        return [from_end(each, axis) for each in made]
    outer = waste[0] <= waste[1]
    part = length(before if outer else after, axes)

    def deal(array: jax.Array) -> jax.Array:
        array = array.reshape(before, -1, after)
        if outer:
            array = resized(array, (count * part, shape[axis], after))
            array = transpose(swap(array.reshape(count, part, -1, after), axes), 1, 3, 0, 2)
        else:
            array = resized(array, (before, shape[axis], count * part))
            array = transpose(swap(array.reshape(before, -1, count, part), axes, 2), 0, 3, 2, 1)
        return array.reshape(-1, count * shape[axis])[:, :size]

    def take_back(rows: jax.Array) -> jax.Array:
        shard = length(rows.shape[1], axes)
        rows = resized(rows, (len(rows), count * shard))
        if outer:
            array = swap(transpose(rows.reshape(part, after, count, shard), 2, 0, 3, 1), axes)
            array = array.reshape(-1, shard, after)[:before]
        else:
            array = swap(transpose(rows.reshape(before, part, count, shard), 0, 3, 2, 1), axes, 2)
            array = array.reshape(before, shard, -1)[..., :after]
        return array.reshape(with_entry(shape, axis, shard))  # type: ignore[no-any-return]

    return list(map(take_back, jax.tree.leaves(function(*map(deal, arrays)))))


def sum_before(counts: jax.Array, axes: Axes) -> Any:
    """Over the devices before this one. The first axis has an entry for each device."""
    all = swap(counts, axes)
    return swap(jnp.cumsum(all, 0) - all, axes)


def resplit(array: jax.Array, axis: int, size: int, axes: Axes) -> Any:
    """Cuts a sharded axis to that size, or pads it with zeros, and splits it evenly again."""
    old, new = array.shape[axis], length(size, axes)
    mine = lax.axis_index(axes).astype(jnp.int64) * old
    theirs = jnp.arange(devices(axes)) * new
    start = jnp.maximum(mine, theirs)
    sizes = jnp.clip(jnp.minimum(mine + old, theirs + new) - start, 0)
    rows, tables = jnp.moveaxis(array, axis, 0), (start - mine, sizes, start - theirs)
    blank = jnp.zeros((new, *rows.shape[1:]), rows.dtype)
    moved = lax.ragged_all_to_all(rows, blank, *tables, swap(sizes, axes), axis_name=axes)
    return jnp.moveaxis(moved, 0, axis)
