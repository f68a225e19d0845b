"""Changes the sharding of an array in one exchange, however many axes of the mesh move.

A tile is the part that a spec gives a device. From P("a", "b") to P("b", "a") on 2 by 3 devices,
the edges of all old and new tiles cut the array into 6 by 6 blocks. Each device sorts its blocks
by the new tile in which they lie, and sends each run to the devices that hold that tile.
"""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._jax.operations.sharded import costs, kernels, shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array
from jaxmpi._jax.operations.sharded.shards import Axes, Spec


def are_even(shape: Sequence[int], *specs: Spec) -> bool:
    pairs = (pair for spec in specs for pair in zip(shape, spec, strict=True))
    return all(size % shards.devices(axes) == 0 for size, axes in pairs)


def cost(before: Array, after: Array) -> Cost:
    devices, size = shards.devices(_axes_of(before.spec, after.spec)), after.shard_bytes
    packing = costs.copy(before.shard_bytes + size).holding(before.shard_bytes + size)
    return packing + costs.all_to_all(size, devices) + 2 * costs.all_to_all(8, devices)


def exchange(source: Spec, target: Spec, shard: jax.Array) -> jax.Array:
    axes, old_axes = _axes_of(source, target), tuple(itertools.chain(*source))
    old, new = ([shards.devices(each) for each in spec] for spec in (source, target))
    counts = list(map(math.lcm, old, new))
    block = [shard.shape[at] * old[at] // counts[at] for at in range(shard.ndim)]

    # Of the devices that hold the same old tile, each serves those that are in line with it.
    lines = _numbers(axes, tuple(each for each in axes if each not in old_axes))
    is_partner = lines == jnp.asarray(lines)[lax.axis_index(axes)]

    def runs(own: Spec, other: Spec) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The blocks in the order of the other tiles, and each device's first and count there."""
        tiles, theirs = _other_tiles(own, other, counts), _numbers(axes, sum(other, ()))
        sizes = jnp.bincount(tiles, length=shards.devices(sum(other, ())))
        return jnp.argsort(tiles), (jnp.cumsum(sizes) - sizes)[theirs], sizes[theirs] * is_partner

    (order, here, sent), (arrival, there, received) = runs(source, target), runs(target, source)
    dims = range(shard.ndim)
    cut = shard.reshape([n for at in dims for n in (counts[at] // old[at], block[at])])
    blocks = cut.transpose(*(2 * at for at in dims), *(2 * at + 1 for at in dims))
    blocks = blocks.reshape(len(order), -1)[order]
    blank = kernels.empty((len(arrival), blocks.shape[1]), blocks.dtype, blocks)
    tables = here, sent, shards.swap(there, axes), received
    blocks = lax.ragged_all_to_all(blocks, blank, *tables, axis_name=axes)[jnp.argsort(arrival)]
    cut = blocks.reshape(*(counts[at] // new[at] for at in dims), *block)
    cut = cut.transpose([n for at in dims for n in (at, shard.ndim + at)])
    result: jax.Array = cut.reshape([counts[at] // new[at] * block[at] for at in dims])
    return result


def _axes_of(source: Spec, target: Spec) -> Axes:
    return tuple(dict.fromkeys(itertools.chain(*source, *target)))


def _numbers(axes: Axes, some: Axes) -> np.ndarray:
    """Gives each device along the axes its number along some of them."""
    places = dict(zip(axes, np.indices([shards.devices((e,)) for e in axes]), strict=True))
    numbers = np.zeros_like(places[axes[0]])
    for each in some:
        numbers = numbers * shards.devices((each,)) + places[each]
    result: np.ndarray = numbers.ravel()
    return result


def _other_tiles(own: Spec, other: Spec, counts: Sequence[int]) -> jax.Array:
    """Gives each block of this device's tile the number of the other spec's tile that has it."""
    numbers = jnp.zeros((), jnp.int32)
    for mine, theirs, count in zip(own, other, counts, strict=True):
        places = shards.places((count // shards.devices(mine),), 0, mine)
        tiles = shards.devices(theirs)
        numbers = numbers[..., None] * tiles + places // (count // tiles)
    return numbers.ravel()
