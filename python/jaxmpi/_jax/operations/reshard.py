"""Cuts an array into other shards on other devices. A *piece* is what two shards have in common.

The pieces travel by ragged_all_to_all, in rounds of a few MiB. All devices of a program have
buffers of one size, so those of a single round would be as large as the largest shard.
"""

import collections
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import numpy.typing as npt
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from jaxmpi._jax.private import contexts

Array = np.ndarray
Box = tuple[range, ...]

_AXIS = "jaxmpi_reshard"
_ROUND_BYTES = 2 << 20
_ALIGNMENT = 64  # JAX copies a buffer that has less.


class _Piece(NamedTuple):
    peer: int  # Its place among all devices.
    cuts: tuple[slice, ...]  # In this device's shard.
    size: int
    offset: int  # In this device's buffer.
    offset_there: int


def shards(
    x: jax.Array, target: Sharding, devices: list[jax.Device]
) -> dict[jax.Device, jax.Array]:
    """Gives this process's new shards.

    All processes of `devices`, which are those of both sides, call it.
    """
    own = [device for device in devices if device.process_index == jax.process_index()]
    shape = target.shard_shape(x.shape)
    taken = {device: aligned_empty(shape, x.dtype) for device in target.addressable_devices}
    if own and x.size:
        given = {shard.device: np.asarray(shard.data) for shard in x.addressable_shards}
        _exchange(x, target, devices, own, given, taken)
    return {at: jax.device_put(shard, at, may_alias=True) for at, shard in taken.items()}


def _exchange(
    x: jax.Array,
    target: Sharding,
    devices: list[jax.Device],
    own: list[jax.Device],
    given: dict[jax.Device, Array],
    taken: dict[jax.Device, Array],
) -> None:
    # No shard ends inside a block of this axis, so a round takes the same part of each block.
    shapes = x.sharding.shard_shape(x.shape), target.shard_shape(x.shape)
    block, axis = max((math.gcd(*pair), at) for at, pair in enumerate(zip(*shapes, strict=True)))
    sizes = [math.prod(shape) // block * x.dtype.itemsize for shape in shapes]
    step = min(block, max(1, _ROUND_BYTES // max(sizes)))

    def part_of(shard: Array, piece: _Piece, first: int) -> Array:
        in_blocks = shard.reshape(*shard.shape[:axis], -1, block, *shard.shape[axis + 1 :])
        cuts = *piece.cuts[: axis + 1], slice(first, first + step), *piece.cuts[axis + 1 :]
        return in_blocks[cuts]

    def place_in(buffer: Array, piece: _Piece, part: Array) -> Array:
        start = piece.offset * part.nbytes // piece.size
        return buffer[start : start + part.nbytes].view(part.dtype).reshape(part.shape)

    boxes = [_boxes(end, x.shape, axis, block) for end in (x.sharding, target)]
    plans = {device: _plan(device, devices, *boxes) for device in own}
    sharding, move = _program(tuple(devices), sizes[1] * step)
    for first in range(0, block, step):
        unit = min(step, block - first) * x.dtype.itemsize
        buffers = {device: aligned_empty((sizes[0] * step,), np.uint8) for device in own}
        tables = {device: np.zeros((4, len(devices)), np.int32) for device in own}
        for device, (sent, received) in plans.items():
            for piece in {piece.offset: piece for piece in sent}.values():
                part = part_of(given[device], piece, first)
                place_in(buffers[device], piece, part)[...] = part
            for piece in sent:
                tables[device][:3, piece.peer] = piece.offset, piece.size, piece.offset_there
            for piece in received:
                tables[device][3, piece.peer] = piece.size
            tables[device] *= unit
        with contexts.using_mesh(sharding.mesh), jax.disable_jit(False):
            arrived = move(_as_one_array(buffers, sharding), _as_one_array(tables, sharding))
        for shard in arrived.addressable_shards:
            buffer = np.asarray(shard.data)
            for piece in plans[shard.device][1]:
                part = part_of(taken[shard.device], piece, first)
                part[...] = place_in(buffer, piece, part)


def aligned_empty(shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
    """An array that can go to a CPU device without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _ALIGNMENT)


def _as_one_array(buffers: dict[jax.Device, Array], sharding: NamedSharding) -> jax.Array:
    arrays = [jax.device_put(buffer, at, may_alias=True) for at, buffer in buffers.items()]
    return jax.make_array_from_single_device_arrays(arrays[0].shape, sharding, arrays)


@functools.lru_cache(maxsize=1024)
def _program(
    devices: tuple[jax.Device, ...], size: int
) -> tuple[NamedSharding, Callable[[jax.Array, jax.Array], jax.Array]]:
    def device_put(buffer: jax.Array, table: jax.Array) -> jax.Array:
        received: jax.Array = lax.ragged_all_to_all(
            buffer, lax.full((size,), 0, np.uint8), *table, axis_name=_AXIS
        )
        return received

    mesh, specs = Mesh(np.array(devices), _AXIS), PartitionSpec()
    move = jax.shard_map(device_put, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)
    return NamedSharding(mesh, specs), jax.jit(move)


def _boxes(
    sharding: Sharding, shape: tuple[int, ...], axis: int, block: int
) -> dict[jax.Device, Box]:
    """Gives the box of each device's shard. Along `axis`, the boxes count blocks."""

    def span(at: int, cut: slice) -> range:
        return range(*(end // (block if at == axis else 1) for end in cut.indices(shape[at])[:2]))

    cuts = sharding.devices_indices_map(shape).items()
    return {device: tuple(span(*each) for each in enumerate(index)) for device, index in cuts}


def _plan(
    device: jax.Device,
    devices: list[jax.Device],
    held: dict[jax.Device, Box],
    wanted: dict[jax.Device, Box],
) -> tuple[list[_Piece], list[_Piece]]:
    """What it sends, and what it receives."""
    places = {each: place for place, each in enumerate(devices)}
    holders, nearby = collections.defaultdict(list), {}
    for each in filter(held.__contains__, devices):
        holders[held[each]].append(each)
        nearby[held[each], each.process_index] = each

    def sender(box: Box, to: jax.Device) -> jax.Device:
        return nearby.get((box, to.process_index), holders[box][places[to] % len(holders[box])])

    sent = (
        _piece(places[to], held[device], box)
        for to, box in wanted.items()
        if device in held and sender(held[device], to) == device
    )
    received = (
        _piece(places[sender(box, device)], wanted[device], box)
        for box in holders
        if device in wanted
    )
    return list(filter(None, sent)), list(filter(None, received))


def _piece(peer: int, own: Box, other: Box) -> _Piece | None:
    pairs = zip(own, other, strict=True)
    common = tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
    if not all(common):
        return None
    pairs = zip(common, own, strict=True)
    index = tuple(slice(part.start - whole.start, part.stop - whole.start) for part, whole in pairs)
    size = math.prod(map(len, common))
    return _Piece(peer, index, size, _offset(common, own), _offset(common, other))


def _offset(piece: Box, shard: Box) -> int:
    """The size of the shard's pieces that come before this one, in the order of their corners."""
    return sum(
        math.prod(map(len, piece[:at] + shard[at + 1 :])) * (piece[at].start - shard[at].start)
        for at in range(len(shard))
    )
