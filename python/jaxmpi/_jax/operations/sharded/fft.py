"""FFTs. A sharded axis is transformed after an all-to-all has brought each device whole lines."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.lax import FftType
from jaxlib.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import lines, shards, stablehlo
from jaxmpi._jax.operations.sharded.rule import Axes, Layout, Plan, Rule, Site

_INVERSE = (FftType.IFFT, FftType.IRFFT)


def _plan(site: Site) -> Plan | None:
    kind = FftType[dialect.FftTypeAttr(site.operation.attributes["fft_type"]).value]
    lengths = stablehlo.numbers(site.operation, "fft_length")
    (operand,), (result,) = site.operands, site.results
    layout = operand.layout if any(operand.layout) else result.layout
    if not any(layout) or (kind == FftType.IRFFT and operand.shape[-1] != lengths[-1] // 2 + 1):
        return None
    if len(layout) == 1 and lengths[0] % shards.devices(layout[0]) ** 2:
        return None
    by_axis = dict(enumerate(lengths, len(layout) - len(lengths)))
    return Plan(functools.partial(_transform, kind, by_axis, layout), [layout], [layout])


def _transform(kind: FftType, lengths: dict[int, int], layout: Layout, array: jax.Array) -> Any:
    """The real transform is the last axis's. It comes first, or last in an inverse."""
    of_others = FftType.IFFT if kind in _INVERSE else FftType.FFT
    last = array.ndim - 1
    tail = [axis for axis in lengths if not any(layout[axis:])] or [
        last
    ]  # XLA takes these at once.
    steps = [(kind, tail), *((of_others, [axis]) for axis in lengths if axis < tail[0])]
    for step, axes in steps[::-1] if kind in _INVERSE else steps:
        sizes = [lengths[axis] for axis in axes]
        function = functools.partial(lax.fft, fft_type=step, fft_lengths=tuple(sizes))
        if split := layout[axes[0]]:
            array = _along_sharded(step, sizes[0], array, axes[0], split)
        else:
            array = lines.from_end(function(lines.to_end(array, axes[-1])), axes[-1])
    return array


def _along_sharded(kind: FftType, size: int, array: jax.Array, axis: int, axes: Axes) -> Any:
    count = shards.devices(axes)
    if 2 * lines.count(array.shape, axis) <= count and size % count**2 == 0:
        return lines.from_end(_few_lines(kind, size, lines.to_end(array, axis), axes), axis)
    function = functools.partial(lax.fft, fft_type=kind, fft_lengths=(size,))
    taken = size // 2 + 1 if kind == FftType.IRFFT else size
    return lines.on_whole(function, [array], axis, axes, taken)[0]


def _few_lines(kind: FftType, size: int, array: jax.Array, axes: Axes) -> Any:
    """Along the last axis. A real transform is a complex one, of which half is kept or given."""
    complex = jnp.result_type(array, 1j)
    if kind == FftType.RFFT:
        return shards.resplit(
            _four_step(FftType.FFT, array.astype(complex), axes), -1, size // 2 + 1, axes
        )
    if kind != FftType.IRFFT:
        return _four_step(kind, array, axes)
    array = shards.resplit(array, -1, size, axes)
    place = shards.places(array.shape, array.ndim - 1, axes)
    doubled = jnp.where((place == 0) | (2 * place == size), array, 2 * array)
    return _four_step(FftType.IFFT, jnp.where(2 * place <= size, doubled, 0), axes).real


def _four_step(kind: FftType, array: jax.Array, axes: Axes) -> Any:
    """Bailey's algorithm: a line is a matrix, whose columns and then rows are transformed."""
    count, (*batch, shard) = shards.devices(axes), array.shape
    rows = max(
        each for each in range(1, math.isqrt(shard // count) + 1) if shard // count % each == 0
    )
    columns, last = shard // rows, len(batch) + 1
    matrix = array.reshape(*batch, rows, columns)
    matrix = lax.all_to_all(matrix, axes, last, last - 1, tiled=True).mT
    matrix = lax.fft(matrix, kind, (count * rows,))
    own = lax.axis_index(axes) * (columns // count) + jnp.arange(columns // count, dtype=float)
    turns = own[:, None] * jnp.arange(count * rows) / (count * shard)
    angle = ((2 if kind == FftType.IFFT else -2) * math.pi * turns).astype(array.real.dtype)
    matrix *= lax.complex(jnp.cos(angle), jnp.sin(angle))
    matrix = lax.fft(lax.all_to_all(matrix, axes, last, last - 1, tiled=True).mT, kind, (columns,))
    return lax.all_to_all(matrix, axes, last, last - 1, tiled=True).mT.reshape(array.shape)


RULE = Rule("stablehlo.fft", _plan, keeps_layout=True)
