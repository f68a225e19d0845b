"""What the rules are written with."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Axes = tuple[str, ...]  # Of the mesh. A dimension is split over them, the first outermost.
Spec = tuple[Axes, ...]  # For each dimension of an array, as in a PartitionSpec.
Arrays = Sequence[jax.Array]
_Entry = TypeVar("_Entry")
_Tree = TypeVar("_Tree", bound=jax.Array | Arrays)


def devices(axes: Axes) -> int:
    return math.prod(jax.sharding.get_abstract_mesh().shape[each] for each in axes)


def length(size: int, axes: Axes) -> int:
    """Gives the length of a shard. As in XLA, the last ones are padded."""
    return -(-size // devices(axes))


def local_shape(shape: Iterable[int], spec: Spec) -> tuple[int, ...]:
    return tuple(map(length, shape, spec))


def with_entry(entries: Sequence[_Entry], place: int, entry: _Entry) -> tuple[_Entry, ...]:
    return (*entries[:place], entry, *entries[place + 1 :])


def resized(array: jax.Array, shape: Iterable[int]) -> jax.Array:
    """Padded with zeros or cut, at the end of each dimension."""
    ends = [(0, new - old, 0) for new, old in zip(shape, array.shape, strict=True)]
    if all(end <= 0 for _, end, _ in ends):
        return array[tuple(slice(end or None) for _, end, _ in ends)]
    return lax.pad(array, jnp.zeros((), array.dtype), ends)


def places(shape: Sequence[int], axis: int, axes: Axes) -> jax.Array:
    """Gives each element of a shard its index in the global array along that axis."""
    first = lax.axis_index(axes).astype(jnp.int64) * shape[axis]
    return first + lax.broadcasted_iota(jnp.int64, shape, axis)


def with_padding(
    fill: jax.typing.ArrayLike, array: jax.Array, axis: int, axes: Axes, size: int
) -> jax.Array:
    if size % devices(axes) == 0:
        return array
    return jnp.where(places(array.shape, axis, axes) < size, array, jnp.array(fill, array.dtype))


def swap(array: jax.Array, axes: Axes, axis: int = 0) -> jax.Array:
    """Device i gets entry i of that axis from each device."""
    received: jax.Array = lax.all_to_all(array, axes, axis, axis)
    return received


def permute(arrays: _Tree, axes: Axes, pairs: Iterable[Sequence[int]]) -> _Tree:
    """Calls lax.ppermute, which numbers the devices as if the axes were in the mesh's order."""
    sizes = jax.sharding.get_abstract_mesh().shape
    ordered = tuple(each for each in sizes if each in axes)
    numbers = np.arange(devices(axes)).reshape([sizes[each] for each in ordered])
    listed = numbers.transpose([ordered.index(each) for each in axes]).ravel().tolist()
    received: _Tree = lax.ppermute(arrays, ordered, [(listed[a], listed[b]) for a, b in pairs])
    return received


def shift(arrays: _Tree, axes: Axes, distance: int) -> _Tree:
    """Each device gets those of the one that lies so many places before it, in a ring."""
    count = devices(axes)
    return permute(arrays, axes, [(at, (at + distance) % count) for at in range(count)])
