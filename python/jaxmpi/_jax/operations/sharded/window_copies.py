"""Copies a window of one sharded array into a window of another.

In `target.at[1:7].set(source[2:8])` both windows have six rows, which we number from 0. On two
devices with four rows each, the first has the window's rows 0 and 1 in its source, and wants rows
0 to 2 for its target. So it keeps two rows and gets one. Each slice, concatenation and update
is such a copy. The dimensions are taken one after another, so a corner travels twice.

A table is an array with a number for each device along a dimension. It is NumPy's if it is known
while the program is compiled.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmpi._jax.operations import bits
from jaxmpi._jax.operations.sharded import costs, kernels, permutes, shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array
from jaxmpi._jax.operations.sharded.shards import Axes
from jaxmpi._jax.operations.sharded.windows import Range, Window

Table = np.ndarray | jax.Array
Combine = Callable[[jax.Array, jax.Array], jax.Array]  # Of the old values and the new ones.


class _Side(NamedTuple):
    """One dimension of the source or of the target."""

    size: int
    axes: Axes
    start: Any
    rows: int
    stride: int

    @property
    def length(self) -> int:
        return shards.length(self.size, self.axes)

    @property
    def origins(self) -> Table:
        """Where the window's first row lies, counted from each shard's first row."""
        result: Table = self.start - np.arange(shards.devices(self.axes)) * self.length
        return result

    @property
    def cuts(self) -> Table:
        """Device i holds the window's rows from entry i up to entry i + 1."""
        edges = np.minimum(np.arange(shards.devices(self.axes) + 1) * self.length, self.size)
        return _clip(-((self.start - edges) // self.stride), 0, self.rows)

    @property
    def most_rows(self) -> int:
        """Gives the most rows of the window that any one shard has."""
        if isinstance(self.start, int):
            return int(np.diff(self.cuts).max())
        return min(self.rows, -(-self.length // self.stride))


class _Rows(NamedTuple):
    """One dimension of a piece. Its rows from `low` up to `high` are of use."""

    first: Table  # The number in the window of the piece's first row.
    low: Table
    high: Table
    axes: Axes


class _Piece(NamedTuple):
    array: jax.Array
    dims: tuple[_Rows, ...]

    def changed(self, dim: int, array: jax.Array, rows: _Rows) -> "_Piece":
        return _Piece(array, shards.with_entry(self.dims, dim, rows))


def read(window: Window, result: Array, shard: jax.Array) -> jax.Array:
    """Gives a shard of the window. A dimension is split as in the array, or not at all."""
    summed = _summed_axes(window, result)
    blank = jnp.zeros(result.shard_shape, shard.dtype)
    made = write(window, Window.all_of(result), shard, blank, is_blank=not summed)
    # Each element has come from one device. A sum of the bits also keeps a zero's sign.
    return bits.restore(lax.psum(bits.of(made), summed), made) if summed else made


def write(
    source: Window,
    target: Window,
    given: jax.Array,
    shard: jax.Array,
    combine: Combine | None = None,
    *,
    is_blank: bool = False,
) -> jax.Array:
    """Gives the target's new shard. A dimension of the source is split as there, or not at all.

    `is_blank` says that the shard holds nothing of value yet, not even outside the window.
    """
    sources, targets = _sides_of(source), _sides_of(target)
    pieces = [_own_part(given, sources)]
    if not combine and _is_received_in_place(source, target):
        have, want = sources[0], targets[0]
        return _ragged_exchange(pieces[0], 0, have, want, shard, want.origins)
    for dim, (have, want) in enumerate(zip(sources, targets, strict=True)):
        pieces = [new for old in pieces for new in _exchanged(old, dim, have, want)]
    for at, piece in enumerate(pieces):
        shard = _written(shard, piece, targets, combine, is_blank=is_blank and not at)
    return shard


def resplit(shard: jax.Array, old: int, new: int, axes: Axes, skipped: int = 0) -> jax.Array:
    """Cuts the sharded last axis to the new size or pads it with zeros, and splits it evenly again.

    `skipped` elements are dropped at its start.
    """
    if (old, skipped) == (new, 0):
        return shard
    spec, rows = (*[()] * (shard.ndim - 1), axes), min(old - skipped, new)

    def window(size: int, start: int) -> Window:
        whole = Window.all_of(Array((*shard.shape[:-1], size), shard.dtype, spec))
        return whole._replace(ranges=(*whole.ranges[:-1], Range(start, rows)))

    target = window(new, 0)
    return write(
        window(old, skipped), target, shard, jnp.zeros(target.array.shard_shape, shard.dtype)
    )


def cost(source: Window, target: Window, *, combines: bool = False) -> Cost:
    """Prices `read` or `write`, less going over the rest of the target's shard."""
    sources, targets = _sides_of(source), _sides_of(target)
    shape, item = [each.most_rows for each in sources], source.array.dtype.itemsize
    if not combines and _is_received_in_place(source, target):
        rows = max(shape[0], targets[0].most_rows)
        return _cost_of_ragged(rows * math.prod(shape[1:]) * item, sources[0].axes).holding(0)
    total = Cost()
    for dim, (have, want) in enumerate(zip(sources, targets, strict=True)):
        row = math.prod(shards.with_entry(shape, dim, item))
        if have.axes and want.axes:
            total += _cost_of_exchange(have, want, row, math.prod(shape[:dim]) == 1)
        shape[dim] = want.most_rows
    size = math.prod(shape) * item
    total += costs.all_reduce(size, shards.devices(_summed_axes(source, target.array)))
    strides = math.prod(min(each.stride, each.length) for each in targets)
    spread = min(size * strides, target.array.shard_bytes)  # The rows, with the gaps between them.
    return total + costs.copy(spread).holding(spread * (strides > 1))


def _cost_of_exchange(have: _Side, want: _Side, row: int, is_first: bool) -> Cost:
    if (rounds := _rounds(have, want)) is not None:
        sizes = [row * max(each.high - each.low for each in messages) for messages in rounds]
        return sum((costs.permute(n) + costs.copy(n).holding(n / 2) for n in sizes), Cost())
    sent, received = row * have.most_rows, row * want.most_rows
    exchange = _cost_of_ragged(max(sent, received), have.axes).holding(received)
    return exchange + (Cost() if is_first else costs.copy(2 * (sent + received)).holding(sent))


def _cost_of_ragged(size: int, axes: Axes) -> Cost:
    """The devices first tell each other the sizes."""
    return costs.all_to_all(8, shards.devices(axes)) + costs.all_to_all(size, shards.devices(axes))


def _is_received_in_place(source: Window, target: Window) -> bool:
    """Whether most rows travel, and can land right in the target, so that they need no buffer."""
    have, want = _sides_of(source)[0], _sides_of(target)[0]
    is_plain = {*source.partial_dims, *target.partial_dims} == {0} and want.stride == 1
    if not (is_plain and have.axes and source.array.spec == target.array.spec):
        return False
    rounds = _rounds(have, want)
    return rounds is None or sum(each[0].high - each[0].low for each in rounds) >= have.length


def _sides_of(window: Window) -> list[_Side]:
    array = window.array
    triples = zip(array.shape, array.spec, window.ranges, strict=True)
    return [_Side(size, axes, *each) for size, axes, each in triples]


def _summed_axes(source: Window, target: Array) -> Axes:
    pairs = zip(source.array.spec, target.spec, strict=True)
    return tuple(axis for have, want in pairs if not want for axis in have)


def _own_part(shard: jax.Array, sides: Sequence[_Side]) -> _Piece:
    dims = []
    for dim, side in enumerate(sides):
        low, high, count = side.cuts[:-1], side.cuts[1:], max(1, side.most_rows)
        offset = (side.origins + low * side.stride) * (low < high)
        if side.stride == 1:
            offset = _clip(offset, 0, side.length - count)
            shard, first = _slice(shard, dim, offset, count, side.axes), offset - side.origins
        else:
            shard = _shifted(shard, dim, offset, (count - 1) * side.stride + 1, side.axes)
            shard, first = lax.slice_in_dim(shard, 0, None, side.stride, dim), low
        dims.append(_Rows(first, low, high, side.axes))
    return _Piece(shard, tuple(dims))


def _exchanged(piece: _Piece, dim: int, have: _Side, want: _Side) -> Iterator[_Piece]:
    """The pieces that hold the rows which this device wants."""
    rows, axes, cuts = piece.dims[dim], have.axes or want.axes, want.cuts
    rounds = _rounds(have, want) if have.axes and want.axes else []
    if rounds is None:
        array = _ragged_exchange(piece, dim, have, want, None, -cuts[:-1])
        there = _clip(cuts, have.cuts[0], have.cuts[-1])  # A source may lack some of the rows.
        yield piece.changed(dim, array, _Rows(cuts[:-1], there[:-1], there[1:], axes))
        return
    low, high = (_clip(each, cuts[:-1], cuts[1:]) for each in (rows.low, rows.high))
    if not _is_known(low, high) or (low < high).any():
        yield piece.changed(dim, piece.array, _Rows(rows.first, low, high, axes))
    for messages in rounds:
        sent, low, high = np.zeros((3, shards.devices(axes)), np.int64)
        for each in messages:
            sent[each.sender] = each.low - rows.first[each.sender]
            low[each.receiver], high[each.receiver] = each.low, each.high
        part = _shifted(piece.array, dim, sent, int((high - low).max()), axes)
        part = shards.permute(part, axes, [each[:2] for each in messages])
        yield piece.changed(dim, part, _Rows(low, low, high, axes))


def _rounds(have: _Side, want: _Side) -> list[list[permutes.Message]] | None:
    """Gives None if it takes a ragged all-to-all."""
    if not (isinstance(have.start, int) and isinstance(want.start, int)):
        return None
    return permutes.rounds(tuple(have.cuts.tolist()), tuple(want.cuts.tolist()))


def _ragged_exchange(
    piece: _Piece, dim: int, have: _Side, want: _Side, onto: jax.Array | None, origins: Table
) -> jax.Array:
    """`origins` says where the window's first row lies in each device's result."""
    axes, mine, wanted = have.axes, jnp.asarray(have.cuts), jnp.asarray(want.cuts)
    me, rows = lax.axis_index(axes), jnp.moveaxis(piece.array, dim, 0)
    sent = jnp.clip(wanted, mine[me], mine[me + 1])
    received = jnp.clip(mine, wanted[me], wanted[me + 1])
    here, there = sent[:-1] - _own(piece.dims[dim].first, axes), sent[:-1] + origins
    if onto is None:
        onto = kernels.empty((max(1, want.most_rows), *rows.shape[1:]), rows.dtype, rows)
    tables = here, jnp.diff(sent), there, jnp.diff(received)
    return jnp.moveaxis(lax.ragged_all_to_all(rows, onto, *tables, axis_name=axes), 0, dim)


def _written(
    shard: jax.Array,
    piece: _Piece,
    sides: Sequence[_Side],
    combine: Combine | None,
    *,
    is_blank: bool,
) -> jax.Array:
    """Rewrites a box of the shard, which XLA does in place. A mask spares the rest of the box."""
    new, corner, masks = piece.array, [], []
    for dim, (side, rows) in enumerate(zip(sides, piece.dims, strict=True)):
        new, offset, mask = _aligned(new, dim, side, rows)
        corner.append(jnp.int64(_own(offset, rows.axes)))
        if mask is not None:
            masks.append(lax.expand_dims(mask, [at for at in range(new.ndim) if at != dim]))
    is_all = new.shape == shard.shape
    if not is_blank:
        old = shard if is_all else lax.dynamic_slice(shard, corner, new.shape)
        new = combine(old, new) if combine else new
        new = jnp.where(functools.reduce(operator.and_, masks, jnp.array(True)), new, old)
    return new if is_all else lax.dynamic_update_slice(shard, new, corner)


def _aligned(
    array: jax.Array, dim: int, side: _Side, rows: _Rows
) -> tuple[jax.Array, Table, jax.Array | None]:
    """Gives the piece's rows as they lie in the box, its offset and the mask, for one dimension."""
    first, low, high, axes = rows
    most = int((high - low).max()) if _is_known(low, high) else side.most_rows
    most = max(1, min(most, array.shape[dim]))
    if 2 * most <= array.shape[dim]:
        skipped = _clip(low - first, 0, array.shape[dim] - most)
        array, first = _slice(array, dim, skipped, most, axes), first + skipped
    if side.stride > 1:
        gaps = shards.with_entry([(0, 0, 0)] * array.ndim, dim, (0, 0, side.stride - 1))
        array = lax.pad(array, jnp.zeros((), array.dtype), gaps)

    length = (most - 1) * side.stride + 1
    # With a box as long as the shard, XLA can fuse the update with what uses it.
    length = side.length if 2 * length > side.length else length
    offset = _clip(side.origins + low * side.stride, 0, side.length - length)
    origins = side.origins - offset
    array = _shifted(array, dim, -origins - first * side.stride, length, axes)

    begin, end = (_clip(origins + e * side.stride, 0, length) for e in (low, high))
    if _is_known(begin, end) and side.stride == 1 and (end - begin == length).all():
        return array, offset, None
    places = jnp.arange(length, dtype=jnp.int32 if length < 2**31 else jnp.int64)
    begin, end = (jnp.asarray(_own(each, axes), places.dtype) for each in (begin, end))
    mask = (places >= begin) & (places < end)
    if side.stride > 1:
        mask &= lax.rem(places - begin, places.dtype.type(min(side.stride, length))) == 0
    return array, offset, mask


def _slice(array: jax.Array, dim: int, first: Table, count: int, axes: Axes) -> jax.Array:
    if count == array.shape[dim]:
        return array
    start = _own(first, axes)
    if isinstance(start, int):
        return lax.slice_in_dim(array, start, start + count, axis=dim)
    return lax.dynamic_slice_in_dim(array, start, count, dim, allow_negative_indices=False)


def _shifted(array: jax.Array, dim: int, first: Table, count: int, axes: Axes) -> jax.Array:
    """It is like `_slice`, but rows may lie outside the array. Those come out as zeros."""
    first, size = _clip(first, -count, array.shape[dim]), array.shape[dim]
    least, greatest = (first.min(), first.max()) if _is_known(first) else (-count, size)
    before, after = max(0, -int(least)), max(0, int(greatest) + count - size)
    if before or after:
        ends = shards.with_entry([(0, 0, 0)] * array.ndim, dim, (before, after, 0))
        array = lax.pad(array, jnp.zeros((), array.dtype), ends)
    return _slice(array, dim, first + before, count, axes)


def _own(table: Table, axes: Axes) -> int | jax.Array:
    """Gives this device's entry."""
    if _is_known(table) and (table == table[0]).all():
        return int(table[0])
    return jnp.asarray(table)[lax.axis_index(axes) if len(table) > 1 else 0]


def _is_known(*tables: Table | int) -> bool:
    return not any(isinstance(each, jax.Array) for each in tables)


def _clip(table: Table, least: Table | int, greatest: Table | int) -> Table:
    result: Table = (np if _is_known(table, least, greatest) else jnp).clip(table, least, greatest)
    return result
