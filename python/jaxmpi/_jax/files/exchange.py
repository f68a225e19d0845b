"""Sends pieces of host arrays between a group's processes, as MPI_Alltoallw would.

The pieces travel in steps through buffers of a few MiB. Each step carries the same fraction of
every message, so no buffer overflows, however unequal the messages are.
"""

from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np
from jax import lax

from jaxmpi._jax.files import boxes
from jaxmpi._jax.files.boxes import Array
from jaxmpi._jax.files.group import AXIS, Group
from jaxmpi._jax.operations import ragged
from jaxmpi._jax.operations.reshard import aligned_empty

# The pieces for one process, or from it, which are all of one type.
Message = Sequence[Array]

# Each size of the buffers is a program to compile, so there are only two.
_SMALL_BYTES, _LARGE_BYTES = 64 << 10, 8 << 20
_LARGEST_ELEMENT_BYTES = 16


def exchange(group: Group, sent: Mapping[int, Message], received: Mapping[int, Message]) -> None:
    """Fills the pieces of `received`. Both are by process, and never by this one."""
    if (count := len(group.processes)) == 1:
        return
    sends, receives = ([each.get(at, ()) for at in group.processes] for each in (sent, received))
    # gloo has no ragged all-to-all. There, every process has an equal slot in each buffer.
    is_ragged = ragged.is_served(group.mesh.devices.flat[0].client)
    if is_ragged:
        distinct = {id(message): message for message in sends}.values()
        needed = max(sum(map(_bytes_of, distinct)), sum(map(_bytes_of, receives)))
    else:
        needed = count * max(map(_bytes_of, sends))
    needed = group.maximum(-(-needed // _SMALL_BYTES)) * _SMALL_BYTES
    size = _SMALL_BYTES if needed <= _SMALL_BYTES else _LARGE_BYTES
    # A fraction of a message may be one element longer than its share.
    slot = (size // count // _LARGEST_ELEMENT_BYTES + 2) * _LARGEST_ELEMENT_BYTES
    buffer, slots = aligned_empty((count * slot,), np.uint8), np.arange(count) * slot

    steps = -(-needed // size)
    for step in range(steps):
        incoming = [list(_fraction(message, step, steps)) for message in receives]
        if is_ragged:
            starts, sizes = _pack_tightly(sends, step, steps, buffer)
            due = np.array(list(map(_bytes_of, incoming)))
            places = np.cumsum(due) - due
            table = np.array([starts, sizes, places, due], np.int32)
            arrived = group.run(exchange_pieces, buffer, table)
        else:
            for message, start in zip(sends, slots, strict=True):
                _pack(list(_fraction(message, step, steps)), buffer[start:])
            places = slots
            arrived = group.run(exchange_slots, buffer.reshape(count, slot)).reshape(-1)
        for pieces, place in zip(incoming, places, strict=True):
            for piece, packed in _in_buffer(pieces, arrived[place:]):
                piece[...] = packed


def exchange_pieces(buffer: jax.Array, table: jax.Array) -> jax.Array:
    starts, sizes, places, due = table
    places_there = lax.all_to_all(places, AXIS, 0, 0, tiled=True)
    blank = lax.full_like(buffer, 0)
    received: jax.Array = lax.ragged_all_to_all(
        buffer, blank, starts, sizes, places_there, due, axis_name=AXIS
    )
    return received


def exchange_slots(buffer: jax.Array) -> jax.Array:
    received: jax.Array = lax.all_to_all(buffer, AXIS, 0, 0, tiled=True)
    return received


def _bytes_of(message: Message) -> int:
    return sum(piece.nbytes for piece in message)


def _fraction(message: Message, step: int, steps: int) -> Iterator[Array]:
    """Views of the elements that travel in this step."""
    total = sum(piece.size for piece in message)
    start, stop = total * step // steps, total * (step + 1) // steps
    for piece in message:
        for box in boxes.between(piece.shape, max(start, 0), min(stop, piece.size)):
            yield piece[boxes.index_of(box)]
        start, stop = start - piece.size, stop - piece.size


def _pack_tightly(
    sends: Sequence[Message], step: int, steps: int, buffer: Array
) -> tuple[Sequence[int], Sequence[int]]:
    """Gives each message's start and size. One that goes to several processes is packed once."""
    packed: dict[int, tuple[int, int]] = {}
    end = 0
    for message in sends:
        if id(message) not in packed:
            pieces = list(_fraction(message, step, steps))
            _pack(pieces, buffer[end:])
            packed[id(message)] = end, _bytes_of(pieces)
            end += _bytes_of(pieces)
    starts, sizes = zip(*(packed[id(message)] for message in sends), strict=True)
    return starts, sizes


def _pack(pieces: Message, buffer: Array) -> None:
    for piece, packed in _in_buffer(pieces, buffer):
        packed[...] = piece


def _in_buffer(pieces: Message, buffer: Array) -> Iterator[tuple[Array, Array]]:
    """Each piece, with its place when they lie one after another."""
    start = 0
    for piece in pieces:
        yield piece, buffer[start : start + piece.nbytes].view(piece.dtype).reshape(piece.shape)
        start += piece.nbytes
