"""Values that lie in a file as they would in memory: in .npy, netCDF-3 and plain HDF5 files."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxmpi._jax.files import boxes, replacing
from jaxmpi._jax.files.boxes import Array, Box, Shape
from jaxmpi._jax.files.formats import writer

# No two processes write to one page, as on NFS each would overwrite the other's part of it. This
# is the largest page that Linux uses.
PAGE_BYTES = 64 << 10
# The file system reads whole pages, so a shorter gap between two rows costs nothing to read.
_GAP_BYTES = 4 << 10
_SIEVE_BYTES = 1 << 20


def strides_of(shape: Shape, dtype: np.dtype) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def check_length(descriptor: int, needed: int) -> None:
    if (length := os.fstat(descriptor).st_size) < needed:
        raise ValueError(f"it is cut off after {length} of {needed} bytes. Write or copy it again.")


def reader(descriptor: int, offset: int, strides: Shape) -> Callable[[Box, Array], None]:
    return functools.partial(_read, descriptor, offset, strides)


def _read(descriptor: int, offset: int, strides: Shape, box: Box, values: Array) -> None:
    outer, span = _axes_to_loop_over(values, strides)
    starts = np.array(
        [offset + sum(map(math.prod, zip(boxes.corner_of(box), strides, strict=True)))]
    )
    for length, stride in zip(values.shape[:outer], strides, strict=False):
        starts = np.add.outer(starts, np.arange(length) * stride).ravel()
    parts = values.reshape(len(starts), *values.shape[outer:])
    if span == parts[0].nbytes:
        raw = values.reshape(-1).view(np.uint8).data
        for at, start in zip(range(0, len(raw), span), starts.data, strict=True):
            _read_exactly(descriptor, raw[at : at + span], start)
    else:
        for part, start in zip(parts, starts.data, strict=True):
            _read_with_gaps(descriptor, part, start, strides[outer:])


def _axes_to_loop_over(values: Array, strides: Shape) -> tuple[int, int]:
    """The number of leading axes that need a read for each index, and the bytes that one spans."""
    span = needed = values.itemsize
    for axis in reversed(range(values.ndim)):
        length, stride = values.shape[axis], strides[axis]
        has_no_gaps = stride == span == needed
        if not (has_no_gaps or (stride - span < _GAP_BYTES and stride <= _SIEVE_BYTES)):
            return axis + 1, span
        span, needed = span + (length - 1) * stride, needed * length
    return 0, span


def _read_with_gaps(descriptor: int, values: Array, start: int, strides: Shape) -> None:
    """Reads short rows together with what lies between them, which MPI-IO calls data sieving."""
    step = _SIEVE_BYTES // strides[0]
    sieve = np.empty(min(step, len(values)) * strides[0], np.uint8)
    for first in range(0, len(values), step):
        part = values[first : first + step]
        span = part.itemsize + int(np.dot(np.subtract(part.shape, 1), strides))
        _read_exactly(descriptor, sieve[:span].data, start + first * strides[0])
        part[...] = np.ndarray(part.shape, part.dtype, sieve, strides=strides)


def _read_exactly(descriptor: int, into: memoryview, start: int) -> None:
    while (count := os.preadv(descriptor, [into], start)) < len(into):
        if count == 0:
            raise ValueError("it was cut off while it was read. Write or copy it again.")
        into, start = into[count:], start + count


class ContiguousWriter(writer.Writer):
    """Each process writes a stretch of whole pages, and gets from others what it lacks of those."""

    def prepare(self) -> None:
        if self.target.is_dir():
            raise IsADirectoryError("it is a folder. Choose another path.")
        if self.target.exists() and not self.target.is_file():
            raise ValueError("it is a pipe or a device. Choose another path.")

    def write(self, draft: Path, offset: int) -> None:
        size, own = self.shards.dtype.itemsize, self.shards.group.process

        def elements_in(block: range) -> list[Box]:
            ends = (block.start - offset) // size, -((offset - block.stop) // size)
            return boxes.between(self.shape, *ends)

        with draft.open("r+b", buffering=0) as file:
            for blocks in writer.in_rounds(self._blocks(offset)):
                pieces = self.shards.collect({at: elements_in(blocks[at]) for at in blocks})
                if block := blocks.get(own):
                    _write(
                        file.fileno(), pieces, block.start - (block.start - offset) % size, block
                    )
            os.fsync(file.fileno())

    def _blocks(self, offset: int) -> dict[int, list[range]]:
        """Gives the bytes of the file that each process writes."""
        end = offset + math.prod(self.shape) * self.shards.dtype.itemsize
        first = min(offset + -offset % PAGE_BYTES, end)
        pages = (end - first) // PAGE_BYTES
        # In the order of their shards, so that a process that holds whole rows writes its own.
        holders = self.shards.holders
        shards = sorted(holders, key=boxes.corner_of)
        writers = list(dict.fromkeys(process for each in shards for process in holders[each]))
        cuts = [first + pages * at // len(writers) * PAGE_BYTES for at in range(len(writers) + 1)]
        step = writer.BLOCK_BYTES
        blocks = {
            process: [range(at, min(at + step, stop)) for at in range(start, stop, step)]
            for process, (start, stop) in zip(writers, itertools.pairwise(cuts), strict=True)
        }
        # The pages at both ends also hold what the leader has written around the values.
        ends = filter(None, (range(offset, first), range(cuts[-1], end)))
        blocks.setdefault(self.shards.group.leader, []).extend(ends)
        return blocks

    def commit(self, draft: Path) -> None:
        replacing.replace_file(draft, self.target)


def _write(descriptor: int, pieces: Sequence[Array], start: int, block: range) -> None:
    """The pieces lie one after another from `start`. An element may reach beyond the block."""
    for piece in pieces:
        raw = np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data
        at, stop = max(start, block.start), min(start + len(raw), block.stop)
        while at < stop:
            at += os.pwrite(descriptor, raw[at - start : stop - start], at)
        start += len(raw)
    # Linux takes this advice to mean that the disk may start now, and need not wait for the fsync.
    os.posix_fadvise(descriptor, block.start, len(block), os.POSIX_FADV_DONTNEED)
