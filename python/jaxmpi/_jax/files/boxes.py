"""A *box* is a rectangular part of an array: a range of indices for each axis."""

import itertools
import math
from collections.abc import Iterator, Sequence
from types import EllipsisType

import numpy as np

Array = np.ndarray
Box = tuple[range, ...]
Shape = tuple[int, ...]
Index = tuple[slice | EllipsisType, ...]


def covering(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def of_index(index: Sequence[slice], shape: Shape) -> Box:
    return tuple(range(size)[cut] for cut, size in zip(index, shape, strict=True))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def corner_of(box: Box) -> Shape:
    return tuple(span.start for span in box)


def size_of(box: Box) -> int:
    return math.prod(map(len, box))


def intersection(first: Box, second: Box) -> Box:
    pairs = zip(first, second, strict=True)
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def index_of(box: Box) -> Index:
    """It ends in dots, without which a 0-d array would give a number and not a view."""
    return *(slice(span.start, span.stop) for span in box), ...


def view(array: Array, held: Box, box: Box) -> Array:
    """The values of `box`, where `array` holds those of the larger box `held`."""
    pairs = zip(box, held, strict=True)
    shifted = (range(span.start - outer.start, span.stop - outer.start) for span, outer in pairs)
    values: Array = array[index_of(tuple(shifted))]
    return values


def between(shape: Shape, start: int, stop: int) -> list[Box]:
    """The elements from `start` to `stop` in C order, as a few boxes in that order.

    In a matrix, those are the rest of a row, some whole rows, and the beginning of a row.
    """
    if start >= stop:
        return []
    if not shape:
        return [()]
    row = math.prod(shape[1:])

    def in_row(number: int) -> list[Box]:
        ends = max(start - number * row, 0), min(stop - number * row, row)
        return [(range(number, number + 1), *box) for box in between(shape[1:], *ends)]

    rows = range(-(-start // row), stop // row)
    if rows.start > rows.stop:
        return in_row(rows.stop)
    middle = [(rows, *covering(shape[1:]))] if rows else []
    return [*in_row(rows.start - 1), *middle, *in_row(rows.stop)]


def split(box: Box, chunks: Shape, most: int) -> Iterator[Box]:
    """Cuts it between chunks only, into boxes of at most `most` elements, or else of one chunk."""
    if not size_of(box):
        return
    lengths = [min(len(span), chunk) for span, chunk in zip(box, chunks, strict=True)]
    cuts: list[list[range]] = []
    for axis in reversed(range(len(box))):
        span, chunk = box[axis], chunks[axis]
        room = most // (math.prod(lengths) // lengths[axis])
        if room >= len(span):
            cuts.insert(0, [span])
            lengths[axis] = len(span)
            continue
        lengths[axis] = step = max(room // chunk, 1) * chunk
        starts = range(span.start - span.start % chunk, span.stop, step)
        cuts.insert(0, [range(max(at, span.start), min(at + step, span.stop)) for at in starts])
    yield from itertools.product(*cuts)
