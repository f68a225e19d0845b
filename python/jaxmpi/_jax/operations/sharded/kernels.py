"""Calls of xla_overlay/kernels. Stored executables hold their names and attributes."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxmpi._jax.operations.bits import in_whole_bytes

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


def has_digits(dtype: Any) -> bool:
    """Whether the next two take keys of this type."""
    return dtype.kind in "ui" or dtype in (np.float32, np.float64)


def digits(keys: jax.Array, shift: int, bits: int) -> Any:
    """Those bits of unsigned integers that are in the keys' order."""
    call = jax.ffi.ffi_call("jaxmpi_digits", jax.ShapeDtypeStruct(keys.shape, np.uint16))
    return call(keys, arrays=np.array([*_digit_of(keys, bits), shift], np.int64))


def count_lesser_digits(keys: jax.Array, shift: jax.Array, bits: int, *ends: jax.Array) -> Any:
    """For each range of a row of the keys, and each number up to 2**bits.

    `ends` are the ranges' starts and ends, whose last dimension is that of the rows.
    """
    result = jax.ShapeDtypeStruct((*ends[0].shape, (1 << bits) + 1), np.int64)
    facts = np.array([*_digit_of(keys, bits), *keys.shape, ends[0].size], np.int64)
    return jax.ffi.ffi_call("jaxmpi_count_lesser_digits", result)(keys, shift, *ends, arrays=facts)


def _digit_of(keys: jax.Array, bits: int) -> tuple[int, int, int]:
    return "uif".index(keys.dtype.kind), keys.dtype.itemsize, bits


def cumsum(array: jax.Array, reverse: bool) -> Any:
    """Along the last axis."""
    facts = SUMMED.index(array.dtype), math.prod(array.shape[:-1]), array.shape[-1], reverse
    call = jax.ffi.ffi_call("jaxmpi_cumsum", jax.ShapeDtypeStruct(array.shape, array.dtype))
    return call(array, arrays=np.array(facts, np.int64))


def take(array: jax.Array, places: jax.Array) -> Any:
    """array[places], for places that are in range."""
    if array.dtype.itemsize == 1 or places.dtype != np.int32:
        return array[places]
    result = jax.ShapeDtypeStruct((len(places), *array.shape[1:]), array.dtype)
    row_bytes = np.array([array.nbytes // len(array)], np.int64)
    return jax.ffi.ffi_call("jaxmpi_take", result)(array, places, arrays=row_bytes)


def transpose(array: jax.Array, *order: int) -> Any:
    """Of up to four dimensions."""
    shape, read, written = [array.shape[at] for at in order], array.ndim - 1, order[-1]
    size = array.dtype.itemsize
    if size < 4 or read == written or 1 in (array.shape[read], array.shape[written]):
        return array.transpose(order)
    loops = [*(at for at in order if at not in (read, written)), written, read]
    steps = [(1, 0, 0)] * (4 - array.ndim) + [
        (
            array.shape[at],
            size * math.prod(array.shape[at + 1 :]),
            size * math.prod(shape[order.index(at) + 1 :]),
        )
        for at in loops
    ]
    call = jax.ffi.ffi_call("jaxmpi_transpose", jax.ShapeDtypeStruct(shape, array.dtype))
    return call(array, arrays=np.array(steps, np.int64).ravel())


def empty(shape: Sequence[int], dtype: Any, after: jax.Array) -> Any:
    """To receive into. Unless it came after something, XLA would hold it from the start on."""
    wide = jax.ShapeDtypeStruct(shape, in_whole_bytes(dtype))
    return jax.ffi.ffi_call("jaxmpi_empty", wide)(after).astype(dtype)


def by_rows(array: jax.Array) -> Any:
    """The same array, which XLA now has to lay out in memory by rows."""
    type = jax.ShapeDtypeStruct(array.shape, array.dtype)
    return jax.ffi.ffi_call("jaxmpi_empty", type, input_output_aliases={0: 0})(array)


def digests(arrays: Sequence[jax.Array]) -> Any:
    """A 64-bit number for the bytes of each."""
    wide = [each.astype(in_whole_bytes(each.dtype)) for each in arrays]
    call = jax.ffi.ffi_call("jaxmpi_digests", jax.ShapeDtypeStruct((len(wide),), np.uint64))
    return call(*wide, arrays=np.array([each.nbytes for each in wide], np.int64))


def require_agreement(are_same: jax.Array, names: Sequence[str]) -> None:
    """Ends the job, with the name of the first array that is not the same on all ranks."""
    text = np.frombuffer("".join(f"{each}\0" for each in names).encode(), np.uint8)
    jax.ffi.ffi_call("jaxmpi_require_agreement", [], has_side_effect=True)(are_same, text)
