"""Work along one axis. A line is all the elements that differ only in their index on that axis."""

import math
from collections.abc import Callable, Sequence

import jax
from jax import lax

from jaxmpi._jax.operations.sharded import costs, shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.kernels import transpose, transpose_into, transpose_slice
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes

MOST_PADDING = 1.125
# A piece stays in the core's cache while it is transposed there and back.
_PIECE_BYTES, _LEAST_PIECE = 256 << 10, 64


def count(shape: Sequence[int], axis: int) -> int:
    return math.prod(shards.with_entry(shape, axis, 1))


def to_end(array: jax.Array, axis: int) -> jax.Array:
    """Does what jnp.moveaxis(array, axis, -1) does."""
    before, size, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    moved = transpose(array.reshape(-1, size, math.prod(after)), 0, 2, 1)
    return moved.reshape(*before, *after, size)


def from_end(array: jax.Array, axis: int) -> jax.Array:
    before, after, size = array.shape[:axis], array.shape[axis:-1], array.shape[-1]
    moved = transpose(array.reshape(-1, math.prod(after), size), 0, 2, 1)
    return moved.reshape(*before, size, *after)


def dealt_to_each(shape: Sequence[int], axis: int, axes: Axes) -> int:
    """How many whole lines `on_dealt` gives a device, with the padding."""
    lines, before = count(shape, axis), math.prod(shape[:axis])
    least = min(shards.length(each, axes) * (lines // each) for each in (before, lines // before))
    is_close = least * shards.devices(axes) <= MOST_PADDING * lines
    return least if is_close else shards.length(lines, axes)


def cost_of_dealing(shape: Sequence[int], axis: int, axes: Axes, item_bytes: float) -> Cost:
    """Prices `on_dealt`, less its function."""
    devices = shards.devices(axes)
    dealt = dealt_to_each(shape, axis, axes) * devices * shape[axis] * item_bytes
    return (2 * (costs.all_to_all(dealt, devices) + costs.copy(2 * dealt))).holding(2 * dealt)


def on_dealt(
    function: Callable[..., jax.Array | Arrays], arrays: Arrays, axis: int, axes: Axes, size: int
) -> Arrays:
    """Deals out the lines of a sharded axis, applies the function to rows, and takes them back."""
    devices, shape = shards.devices(axes), arrays[0].shape
    sizes = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    padding = {at: shards.length(sizes[at], axes) * devices / sizes[at] for at in (0, 2)}
    dealt = min(padding, key=padding.__getitem__)  # What lies before the axis, or after it.
    if padding[dealt] > MOST_PADDING and min(sizes[0], sizes[2]) > 1:
        made: Arrays = on_dealt(
            function, [to_end(a, axis) for a in arrays], len(shape) - 1, axes, size
        )
        return [from_end(each, axis) for each in made]
    part = shards.length(sizes[dealt], axes)
    order = (1, 3, 0, 2) if dealt == 0 else (0, 3, 2, 1)  # Puts the device and the axis last.

    def deal(array: jax.Array) -> jax.Array:
        array = shards.resized(
            array.reshape(sizes), shards.with_entry(sizes, dealt, devices * part)
        )
        blocks = array.reshape(*sizes[:dealt], devices, part, *sizes[dealt + 1 :])
        return shards.swap(blocks, axes, dealt)

    def apply(*lines: jax.Array) -> list[jax.Array]:
        rows = function(*(each.reshape(-1, devices * shape[axis])[:, :size] for each in lines))
        return [to_blocks(each, lines[0].shape[:2]) for each in jax.tree.leaves(rows)]

    def to_blocks(rows: jax.Array, outer: Sequence[int]) -> jax.Array:
        rows = shards.resized(rows, (len(rows), devices * shards.length(rows.shape[1], axes)))
        return rows.reshape(*outer, devices, -1)

    def take_back(blocks: jax.Array) -> jax.Array:
        array = lax.collapse(shards.swap(blocks, axes, dealt), dealt, dealt + 2)
        array = lax.slice_in_dim(array, 0, sizes[dealt], axis=dealt)
        return array.reshape(shards.with_entry(shape, axis, -1))

    made = _in_pieces(apply, list(map(deal, arrays)), order, 3 if dealt else 1)
    return list(map(take_back, made))


def along(function: Callable[[jax.Array], jax.Array], array: jax.Array, axis: int) -> jax.Array:
    """Applies a function of rows, which keeps their length, along an axis that is not sharded."""
    lines = array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
    return _in_pieces(lambda each: [function(each)], [lines], (0, 2, 1), 2)[0].reshape(array.shape)


def _in_pieces(
    function: Callable[..., Arrays], arrays: list[jax.Array], order: Sequence[int], axis: int
) -> Arrays:
    """Applies the function to the arrays transposed, and transposes its results back.

    It goes along an axis that the function leaves alone, if its results are like its operands.
    """
    size, back = arrays[0].shape[axis], [order.index(at) for at in range(len(order))]
    most = min(size, max(_LEAST_PIECE, _PIECE_BYTES * size // arrays[0].nbytes))
    piece = next(each for each in range(most, 0, -1) if size % each == 0)

    def at_once(*all: jax.Array) -> list[jax.Array]:
        return [transpose(each, *back) for each in function(*(transpose(e, *order) for e in all))]

    pairs = zip(arrays, jax.eval_shape(at_once, *arrays), strict=True)
    are_alike = all((old.shape, old.dtype) == (new.shape, new.dtype) for old, new in pairs)
    if not (are_alike and most / 4 < piece < size):
        return at_once(*arrays)

    def step(at: jax.Array, all: Arrays) -> Arrays:
        made = function(*(transpose_slice(each, at * piece, piece, axis, order) for each in all))
        pairs = zip(all, made, strict=True)
        return [transpose_into(old, new, at * piece, axis, back) for old, new in pairs]

    last: Arrays = lax.fori_loop(0, size // piece, step, arrays)
    return last
