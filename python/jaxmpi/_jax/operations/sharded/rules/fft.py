"""FFTs. A sharded axis is transformed after an all-to-all has brought each device whole lines."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
from jax import lax
from jax.lax import FftType
from jaxlib.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import costs, kernels, lines, resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.shards import Axes, Spec
from jaxmpi._jax.private import releases

_INVERSE = (FftType.IFFT, FftType.IRFFT)


def _kind_and_lengths(site: Site) -> tuple[FftType, dict[int, int]]:
    """The lengths are given for each transformed axis."""
    kind = FftType[dialect.FftTypeAttr(site.operation.attributes["fft_type"]).value]
    lengths = stablehlo.numbers(site.operation, "fft_length")
    return kind, dict(enumerate(lengths, len(site.operands[0].shape) - len(lengths)))


def _spectrum(site: Site, kind: FftType) -> Array:
    return (site.operands if kind == FftType.IRFFT else site.results)[0]


def _may_fail_in_xla(operand: Array) -> bool:
    """Whether it would gather the operand along a later dimension than the first."""
    is_affected = releases.FFT_IN_ANY_LAYOUT.include(jaxlib.version.__version__)
    return is_affected and any(operand.spec[1:])


def _in_rows(kind: FftType, lengths: tuple[int, ...], array: jax.Array) -> Any:
    return kernels.by_rows(lax.fft(kernels.by_rows(array), kind, lengths))


def _plans(site: Site) -> Iterator[Plan]:
    (kind, lengths), (operand,), (result,) = _kind_and_lengths(site), site.operands, site.results
    spec, last = operand.spec if operand.axes else result.spec, len(operand.shape) - 1
    if _may_fail_in_xla(operand):
        whole = [operand.replicated().spec]
        cost = _cost_of_transform(_spectrum(site, kind).replicated(), lengths)
        body = functools.partial(_in_rows, kind, tuple(lengths.values()))
        yield Plan("gathering it", body, whole, whole, cost, avoids_failure=True)
    if not any(spec) or (kind == FftType.IRFFT and operand.shape[-1] != lengths[last] // 2 + 1):
        return
    spectrum = _spectrum(site, kind).split_by(spec)
    cost = _cost_of_transform(spectrum, lengths)
    for axis in (each for each in lengths if spec[each]):
        cost = cost.then(_cost_along_sharded(spectrum, lengths[axis], axis))
    body = functools.partial(_transform, kind, lengths, spec)
    yield Plan("transforming whole lines", body, [spec], [spec], cost)


def _cost_of_transform(spectrum: Array, lengths: dict[int, int]) -> Cost:
    steps = max(1, math.log2(math.prod(lengths.values())))
    return costs.nanoseconds(0.06 * spectrum.shard_bytes * steps)


def _cost_along_sharded(spectrum: Array, size: int, axis: int) -> Cost:
    shape, axes = spectrum.shard_shape, spectrum.spec[axis]
    if not _has_few_lines(shape, size, axis, axes):
        return lines.cost_of_dealing(shape, axis, axes, spectrum.dtype.itemsize)
    count = lines.count(shape, axis) * shards.length(size, axes)
    shard = count * spectrum.dtype.itemsize
    exchange = costs.all_to_all(shard, shards.devices(axes)) + costs.transpose(shard)
    cost = (3 * exchange + costs.nanoseconds(4 * count)).holding(2 * shard)
    if size == spectrum.shape[axis]:
        return cost
    # A real transform is made as a complex one, so its other half is computed too.
    half = costs.all_to_all(shard / 2, shards.devices(axes))
    return cost + half + _cost_of_transform(spectrum, {axis: size})


def _cost_in_xla(site: Site) -> Cost:
    kind, lengths = _kind_and_lengths(site)
    spectrum = _spectrum(site, kind).replicated()
    whole = resharding.cost_of_running_whole(site.operands, site.results)
    return whole + _cost_of_transform(spectrum, lengths)


def _has_few_lines(shape: tuple[int, ...], size: int, axis: int, axes: Axes) -> bool:
    """Whether they are too few to deal out, and can be transformed where they are."""
    devices = shards.devices(axes)
    return 2 * lines.count(shape, axis) <= devices and size % devices**2 == 0


def _transform(kind: FftType, lengths: dict[int, int], spec: Spec, array: jax.Array) -> Any:
    """The real transform is the last axis's. It comes first, or last in an inverse."""
    of_others = FftType.IFFT if kind in _INVERSE else FftType.FFT
    last = array.ndim - 1
    # XLA takes the last axes at once, as far as they are not sharded.
    tail = [axis for axis in lengths if not any(spec[axis:])] or [last]
    steps = [(kind, tail), *((of_others, [axis]) for axis in lengths if axis < tail[0])]
    for step, axes in steps[::-1] if kind in _INVERSE else steps:
        sizes = [lengths[axis] for axis in axes]
        function = functools.partial(lax.fft, fft_type=step, fft_lengths=tuple(sizes))
        if split := spec[axes[0]]:
            array = _along_sharded(step, sizes[0], array, axes[0], split)
        else:
            array = lines.from_end(function(lines.to_end(array, axes[-1])), axes[-1])
    return array


def _along_sharded(kind: FftType, size: int, array: jax.Array, axis: int, axes: Axes) -> Any:
    if _has_few_lines(array.shape, size, axis, axes):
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
    doubled = jnp.where((place == 0) | (2 * place == size), array.real, 2 * array)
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


register(Rule(("stablehlo.fft",), _plans, _cost_in_xla, keeps_spec=True))
