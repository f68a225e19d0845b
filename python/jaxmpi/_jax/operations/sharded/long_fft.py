"""The FFT of lines that are too few to give each device whole ones.

All functions take a shard, and work along its last axis, which is split over `axes`.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import FftType

from jaxmpi._jax.operations.sharded import costs, kernels, shards, window_copies
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.shards import Axes

_MOST_PADDING = 2  # With more, Bluestein's algorithm holds less.
_LONGEST_FOR_BLUESTEIN = 1 << 31  # It needs the squares of the places.


def covers(size: int, axes: Axes) -> bool:
    """A line that is shorter than the square of the devices would be mostly padding."""
    devices = shards.devices(axes)
    can_split = size <= _LONGEST_FOR_BLUESTEIN or _factors(size // (2 - size % 2), devices)
    return size >= devices**2 and bool(can_split)


def transform(kind: FftType, size: int, array: jax.Array, axes: Axes) -> jax.Array:
    """`size` is the length of a line; in a real transform that of the real one."""
    if kind == FftType.RFFT:
        return (_real_of_odd if size % 2 else _real_of_even)(size, array, axes)
    if kind == FftType.IRFFT:
        return (_to_real_of_odd if size % 2 else _to_real_of_even)(size, array, axes)
    return _complex(kind, size, array, axes)


def cost(size: int, is_real: bool, lines: int, item_bytes: int, axes: Axes) -> Cost:
    """Prices what it adds to a transform on each shard.

    `item_bytes` is the size of a complex number.
    """
    devices, length = shards.devices(axes), size // 2 if is_real and size % 2 == 0 else size
    transforms = 1
    if not _factors(length, devices):
        transforms, length = 3, _length_for_bluestein(length, devices)
    count = lines * shards.length(length, axes)
    shard = count * item_bytes
    exchange = costs.all_to_all(shard, devices) + costs.transpose(shard)
    total = transforms * (3 * exchange + costs.nanoseconds(4 * count))
    extra = transforms * length - (size // 2 if is_real else size)
    total += costs.nanoseconds(0.06 * math.log2(length) * shard * extra / length)
    if is_real:
        total += costs.permute(shard) + 4 * costs.copy(shard) + costs.nanoseconds(4 * count)
    return total.holding((2 if transforms == 1 else 4) * shard + is_real * shard)


def _complex(kind: FftType, size: int, array: jax.Array, axes: Axes) -> jax.Array:
    if factors := _factors(size, shards.devices(axes)):
        return _four_step(kind, *factors, array, axes)
    return _bluestein(kind, size, array, axes)


@functools.lru_cache(64)
def _factors(size: int, devices: int) -> tuple[int, int] | None:
    """Picks the two that need the least padding, and of those the closest to each other."""

    def padding(rows: int) -> float:
        return max(-(-each // devices) * devices / each for each in (rows, size // rows))

    rows = min((each for each in range(math.isqrt(size), 0, -1) if size % each == 0), key=padding)
    return (rows, size // rows) if padding(rows) <= _MOST_PADDING else None


def _four_step(kind: FftType, rows: int, columns: int, array: jax.Array, axes: Axes) -> jax.Array:
    """Bailey's algorithm: a line is a matrix, whose columns and then rows are transformed."""
    size, devices, batch = rows * columns, shards.devices(axes), array.shape[:-1]

    def transposed(matrix: jax.Array, length: int) -> jax.Array:
        """The rows of both matrices are split. The new ones have that length."""
        matrix = shards.resized(
            matrix, (*matrix.shape[:-1], devices * shards.length(matrix.shape[-1], axes))
        )
        last = matrix.ndim - 1
        matrix = lax.all_to_all(matrix, axes, last, last - 1, tiled=True)[..., :length, :]
        return kernels.transpose(matrix.reshape(-1, *matrix.shape[-2:]), 0, 2, 1)

    array = window_copies.resplit(array, size, shards.length(rows, axes) * devices * columns, axes)
    matrix = lax.fft(transposed(array.reshape(math.prod(batch), -1, columns), rows), kind, (rows,))
    steps = shards.places((matrix.shape[1], 1), 0, axes) * jnp.arange(rows)
    matrix *= _turned(kind, steps / size, array.dtype)
    matrix = lax.fft(transposed(matrix, columns), kind, (columns,))
    array = transposed(matrix, rows).reshape(*batch, -1)
    return window_copies.resplit(array, array.shape[-1] * devices, size, axes)


def _bluestein(kind: FftType, size: int, array: jax.Array, axes: Axes) -> jax.Array:
    """A transform of any length is a convolution, which is made by transforms of a better one."""
    length, dtype = _length_for_bluestein(size, shards.devices(axes)), array.dtype

    def chirp(places: jax.Array) -> jax.Array:
        return _turned(kind, places**2 % (2 * size) / (2 * size), dtype)

    own = chirp(_places(array, axes))
    array = window_copies.resplit(array * own, size, length, axes)
    distances = jnp.minimum(_places(array, axes), length - _places(array, axes))
    weights = jnp.where(distances < size, chirp(distances).conj(), 0)
    array, weights = (_complex(FftType.FFT, length, each, axes) for each in (array, weights))
    array = window_copies.resplit(
        _complex(FftType.IFFT, length, array * weights, axes), length, size, axes
    )
    return array * own / (size if kind == FftType.IFFT else 1)


def _length_for_bluestein(size: int, devices: int) -> int:
    """The square of the devices, times 4, 5 or 6 times a power of two, or less."""
    least = -(-(2 * size - 1) // devices**2)
    power = 1 << max(0, least.bit_length() - 3)
    return devices**2 * power * next(n for n in (1, 2, 3, 4, 5, 6, 8) if n * power >= least)


def _real_of_even(size: int, array: jax.Array, axes: Axes) -> jax.Array:
    """Pairs of real numbers are taken for complex ones, which halves the length."""
    half = size // 2
    array = window_copies.resplit(
        array, size, 2 * shards.length(half, axes) * shards.devices(axes), axes
    )
    packed = _complex(FftType.FFT, half, lax.complex(array[..., ::2], array[..., 1::2]), axes)
    packed = window_copies.resplit(packed, half, half + 1, axes)
    mirrored, places = _mirrored(packed, half + 1, axes), _places(packed, axes)
    # The spectrum repeats, so the entry past its end is its first.
    packed, mirrored = (
        jnp.where(places == half, mirrored, packed),
        jnp.where(places == 0, packed, mirrored).conj(),
    )
    odd = (packed - mirrored) * _turned(FftType.FFT, places / size + 0.25, packed.dtype)
    made = (packed + mirrored + odd) / 2
    return jnp.where(places % half == 0, made.real, made)


def _to_real_of_even(size: int, array: jax.Array, axes: Axes) -> jax.Array:
    half, places = size // 2, _places(array, axes)
    array = jnp.where(places % half == 0, array.real, array)
    mirrored = _mirrored(array, half + 1, axes).conj()
    odd = (array - mirrored) * _turned(FftType.IFFT, places / size + 0.25, array.dtype)
    packed = window_copies.resplit((array + mirrored + odd) / 2, half + 1, half, axes)
    packed = _complex(FftType.IFFT, half, packed, axes)
    array = jnp.stack([packed.real, packed.imag], -1).reshape(*packed.shape[:-1], -1)
    return window_copies.resplit(array, array.shape[-1] * shards.devices(axes), size, axes)


def _real_of_odd(size: int, array: jax.Array, axes: Axes) -> jax.Array:
    made = _complex(FftType.FFT, size, array.astype(jnp.result_type(array, 1j)), axes)
    return window_copies.resplit(made, size, size // 2 + 1, axes)


def _to_real_of_odd(size: int, array: jax.Array, axes: Axes) -> jax.Array:
    """The missing half would add the conjugate of what the other gives."""
    doubled = jnp.where(_places(array, axes) == 0, array.real, 2 * array)
    array = window_copies.resplit(doubled, size // 2 + 1, size, axes)
    return _complex(FftType.IFFT, size, array, axes).real


def _mirrored(array: jax.Array, size: int, axes: Axes) -> jax.Array:
    """Once the shards are turned round, the padding comes first."""
    devices = shards.devices(axes)
    turned = shards.permute(array, axes, [(at, devices - 1 - at) for at in range(devices)])
    padded = devices * array.shape[-1]
    return window_copies.resplit(turned[..., ::-1], padded, size, axes, skipped=padded - size)


def _places(array: jax.Array, axes: Axes) -> jax.Array:
    return shards.places(array.shape[-1:], 0, axes)


def _turned(kind: FftType, turns: jax.Array, dtype: np.dtype) -> jax.Array:
    """The points on the unit circle. A forward transform goes round it clockwise."""
    angles = ((2 if kind == FftType.IFFT else -2) * math.pi * turns).astype(jnp.finfo(dtype).dtype)
    return lax.complex(jnp.cos(angles), jnp.sin(angles))
