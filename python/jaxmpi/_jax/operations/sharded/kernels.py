"""Calls of xla_overlay/kernels. Stored executables hold their names and attributes."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

from jaxmpi._jax.operations.bits import in_whole_bytes
from jaxmpi._jax.private.protocols import Shaped

MOST_BUCKETS = 1 << 16
SUMMED = [np.dtype(each) for each in ("i4", "i8", "f4", "f8")]  # In the order of `Summed`.


def counting_sort(
    arrays: Sequence[jax.Array], buckets: jax.Array, count: int
) -> tuple[list[jax.Array], jax.Array]:
    """Sorts rows stably by their buckets, of which there are `count`, and gives their sizes."""
    wide = [each.astype(in_whole_bytes(each.dtype)) for each in arrays]
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in wide]
    call = jax.ffi.ffi_call("jaxmpi_counting_sort", [*shapes, jax.ShapeDtypeStruct((count,), "i8")])
    row_bytes = np.array([each.nbytes // len(each) for each in wide], np.int64)
    *made, sizes = call(*wide, buckets.astype(np.uint16), arrays=row_bytes)
    return [new.astype(old.dtype) for new, old in zip(made, arrays, strict=True)], sizes


def has_digits(dtype: np.dtype) -> bool:
    """Whether the next two take keys of this type."""
    return dtype.kind in "ui" or dtype in (np.float32, np.float64)


def digits(keys: jax.Array, shift: int, bits: int) -> jax.Array:
    """Maps the keys to unsigned integers in the same order, and gives those bits of them."""
    call = jax.ffi.ffi_call("jaxmpi_digits", jax.ShapeDtypeStruct(keys.shape, np.uint16))
    return call(keys, arrays=np.array([*_digit_of(keys, bits), shift], np.int64))


def count_lesser_digits(
    keys: jax.Array, shift: jax.Array, bits: int, *ends: jax.Array
) -> jax.Array:
    """Counts the lesser digits in each range of a row of keys, for each number up to 2**bits.

    `ends` are the ranges' starts and ends, whose last dimension is that of the rows.
    """
    result = jax.ShapeDtypeStruct((*ends[0].shape, (1 << bits) + 1), np.int64)
    facts = np.array([*_digit_of(keys, bits), *keys.shape, ends[0].size], np.int64)
    return jax.ffi.ffi_call("jaxmpi_count_lesser_digits", result)(keys, shift, *ends, arrays=facts)


def _digit_of(keys: jax.Array, bits: int) -> tuple[int, int, int]:
    return "uif".index(keys.dtype.kind), keys.dtype.itemsize, bits


def cumsum(array: jax.Array, reverse: bool) -> jax.Array:
    """Sums along the last axis."""
    facts = SUMMED.index(array.dtype), math.prod(array.shape[:-1]), array.shape[-1], reverse
    call = jax.ffi.ffi_call("jaxmpi_cumsum", jax.ShapeDtypeStruct(array.shape, array.dtype))
    return call(array, arrays=np.array(facts, np.int64))


def take(array: jax.Array, places: jax.Array) -> jax.Array:
    """array[places], for places that are in range."""
    if array.dtype.itemsize == 1 or places.dtype != np.int32:
        return array[places]
    result = jax.ShapeDtypeStruct((len(places), *array.shape[1:]), array.dtype)
    row_bytes = np.array([array.nbytes // len(array)], np.int64)
    return jax.ffi.ffi_call("jaxmpi_take", result)(array, places, arrays=row_bytes)


def transpose(array: jax.Array, *order: int) -> jax.Array:
    """Takes an array of up to four dimensions."""
    if not _gains(array.shape, array.dtype, order):
        return array.transpose(order)
    result = jax.ShapeDtypeStruct([array.shape[at] for at in order], array.dtype)
    steps = _steps(array.shape, array, result, order)
    return jax.ffi.ffi_call("jaxmpi_transpose", result)(array, arrays=np.array(steps, np.int64))


def transpose_slice(
    array: jax.Array, start: jax.Array, length: int, axis: int, order: Sequence[int]
) -> jax.Array:
    """Transposes a slice along the axis, without copying it first. It must be in range."""
    sizes = [length if at == axis else size for at, size in enumerate(array.shape)]
    if not _gains(sizes, array.dtype, order):
        return lax.dynamic_slice_in_dim(array, start, length, axis).transpose(order)
    result = jax.ShapeDtypeStruct([sizes[at] for at in order], array.dtype)
    facts = np.array([*_steps(sizes, array, result, order), _step(array, axis), 0], np.int64)
    call = jax.ffi.ffi_call("jaxmpi_transpose_slice", result)
    return call(array, start.astype(np.int64), arrays=facts)


def transpose_into(
    target: jax.Array, array: jax.Array, start: jax.Array, axis: int, order: Sequence[int]
) -> jax.Array:
    """Writes the transposed array into a slice along the target's axis. It must be in range."""
    if not _gains(array.shape, array.dtype, order):
        return lax.dynamic_update_slice_in_dim(target, array.transpose(order), start, axis)
    facts = np.array([*_steps(array.shape, array, target, order), 0, _step(target, axis)], np.int64)
    result = jax.ShapeDtypeStruct(target.shape, target.dtype)
    call = jax.ffi.ffi_call("jaxmpi_transpose_slice", result, input_output_aliases={2: 0})
    return call(array, start.astype(np.int64), target, arrays=facts)


def _gains(sizes: Sequence[int], dtype: np.dtype, order: Sequence[int]) -> bool:
    """Whether our kernel transposes faster than XLA's."""
    read, written = len(sizes) - 1, order[-1]
    return dtype.itemsize >= 4 and read != written and 1 not in (sizes[read], sizes[written])


def _steps(sizes: Sequence[int], source: Shaped, target: Shaped, order: Sequence[int]) -> list[int]:
    """The numbers of a `Transposition`, for a part of the source that has these sizes."""
    read, written = len(sizes) - 1, order[-1]
    loops = [*(at for at in order if at not in (read, written)), written, read]
    steps = [(sizes[at], _step(source, at), _step(target, order.index(at))) for at in loops]
    return [number for each in [(1, 0, 0)] * (4 - len(sizes)) + steps for number in each]


def _step(array: Shaped, axis: int) -> int:
    """Gives the bytes from one index to the next."""
    return int(array.dtype.itemsize * math.prod(array.shape[axis + 1 :]))


def empty(shape: Sequence[int], dtype: np.dtype, after: jax.Array) -> jax.Array:
    """Gives an array to receive into.

    Unless it came after something, XLA would hold it from the start on.
    """
    wide = jax.ShapeDtypeStruct(shape, in_whole_bytes(dtype))
    return jax.ffi.ffi_call("jaxmpi_empty", wide)(after).astype(dtype)


def by_rows(array: jax.Array) -> jax.Array:
    """The same array, which XLA now has to lay out in memory by rows."""
    type = jax.ShapeDtypeStruct(array.shape, array.dtype)
    return jax.ffi.ffi_call("jaxmpi_empty", type, input_output_aliases={0: 0})(array)


def digests(arrays: Sequence[jax.Array]) -> jax.Array:
    """Gives a 64-bit number for the bytes of each."""
    wide = [each.astype(in_whole_bytes(each.dtype)) for each in arrays]
    call = jax.ffi.ffi_call("jaxmpi_digests", jax.ShapeDtypeStruct((len(wide),), np.uint64))
    return call(*wide, arrays=np.array([each.nbytes for each in wide], np.int64))


def require_agreement(are_same: jax.Array, names: Sequence[str]) -> None:
    """Ends the job, with the name of the first array that is not the same on all ranks."""
    text = np.frombuffer("".join(f"{each}\0" for each in names).encode(), np.uint8)
    jax.ffi.ffi_call("jaxmpi_require_agreement", [], has_side_effect=True)(are_same, text)
