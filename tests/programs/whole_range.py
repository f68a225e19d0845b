"""Random arrays from the whole range of a type. Each row is one device's."""

import ml_dtypes
import numpy as np

_SPARE_BITS = 4  # For a sum of up to 16 rows.


def is_integer(dtype):
    return "int" in dtype.name


def anything(random, shape, dtype):
    """With the least and the greatest value, and for floats NaN, but no subnormal numbers."""
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind == "c":
        parts = anything(random, (shape[0], 2 * shape[1]), np.finfo(dtype).dtype)
        return np.nan_to_num(parts).view(dtype)
    if is_integer(dtype):
        info = ml_dtypes.iinfo(dtype)
        wide = np.uint64 if info.min == 0 else np.int64
        array = random.integers(info.min, info.max, shape, wide, True).astype(dtype)
        special = [info.min, info.max]
    else:
        info = ml_dtypes.finfo(dtype)
        exponents = random.integers(info.minexp, info.maxexp - 1, shape)
        array = np.ldexp(random.uniform(1, 2, shape) * random.choice([-1, 1], shape), exponents)
        array, special = array.astype(dtype), [info.min, info.max, np.nan]
    for value in special:
        array[random.random(shape) < 0.02] = value
    return array


def summands(random, shape, dtype):
    """Sums of these wrap or round, but to the same result in any order.

    A column of floats has one exponent. Narrow floats use all their digits, so their sum is right
    only if it is taken in 32 bits.
    """
    if dtype.kind == "b" or is_integer(dtype):
        return anything(random, shape, dtype)
    if dtype.kind == "c":
        return summands(random, (shape[0], 2 * shape[1]), np.finfo(dtype).dtype).view(dtype)
    info = ml_dtypes.finfo(dtype)
    digits = info.nmant + 1 - _SPARE_BITS * (info.bits >= 32)
    exponents = random.integers(info.minexp, info.maxexp - digits - _SPARE_BITS, shape[1])
    whole = random.integers(1 - 2**digits, 2**digits, shape)
    return np.ldexp(whole.astype(np.float64), exponents).astype(dtype)


def total(array):
    if array.dtype.kind in "biuc":
        return array.sum(0, array.dtype)
    wide = np.int64 if is_integer(array.dtype) else np.float64
    return array.astype(wide).sum(0).astype(array.dtype)
