"""Runs FFTs along sharded axes.

    before:  result = own_rows(fft(all_gather(shard), axis=0))

    after:   columns = all_to_all(shard)  # Each device now has some complete columns.
             result = all_to_all(fft(columns, axis=0))

The second all-to-all is left out if `spectra.py` finds that the lines can stay where they are.
`long_fft.py` transforms lines that are too few to deal out.
"""

import functools
import itertools
import math
from collections.abc import Iterator

import jax
import jaxlib.version
from jax import lax
from jax.extend.mlir.dialects import stablehlo as dialect
from jax.lax import FftType

from jaxmpi._jax.operations.sharded import (
    costs,
    kernels,
    lines,
    long_fft,
    resharding,
    shards,
    spectra,
)
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.shards import Axes, Spec
from jaxmpi._jax.private import mlir, releases

_INVERSE = (FftType.IFFT, FftType.IRFFT)


def _kind_and_lengths(site: Site) -> tuple[FftType, dict[int, int]]:
    """The lengths are given for each transformed axis."""
    kind = FftType[dialect.FftTypeAttr(site.operation.attributes["fft_type"]).value]
    lengths = mlir.numbers(site.operation, "fft_length")
    return kind, dict(enumerate(lengths, len(site.operands[0].shape) - len(lengths)))


def _spectrum(site: Site, kind: FftType) -> Array:
    return (site.operands if kind == FftType.IRFFT else site.results)[0]


def _may_fail_in_xla(operand: Array) -> bool:
    """Whether it would gather the operand along a later dimension than the first."""
    is_affected = releases.FFT_IN_ANY_LAYOUT.include(jaxlib.version.__version__)
    return is_affected and any(operand.spec[1:])


def _in_rows(kind: FftType, lengths: tuple[int, ...], array: jax.Array) -> jax.Array:
    return kernels.by_rows(lax.fft(kernels.by_rows(array), kind, lengths))


def _plans(site: Site) -> Iterator[Plan]:
    (kind, lengths), (operand,), (result,) = _kind_and_lengths(site), site.operands, site.results
    spec, last = operand.spec if operand.axes else result.spec, len(operand.shape) - 1
    if _may_fail_in_xla(operand):
        replicated = [operand.replicated().spec]
        cost = _cost_of_transform(_spectrum(site, kind).replicated(), lengths)
        body = functools.partial(_in_rows, kind, tuple(lengths.values()))
        yield Plan("gathering it", body, replicated, replicated, cost, avoids_failure=True)
    if not any(spec) or (kind == FftType.IRFFT and operand.shape[-1] != lengths[last] // 2 + 1):
        return
    cost = _cost_on_shards(kind, lengths, _spectrum(site, kind).split_by(spec))
    body = functools.partial(_transform, kind, lengths, spec)
    yield Plan("transforming whole lines", body, [spec], [spec], cost)
    yield from _transposing_plans(site)


def _cost_on_shards(kind: FftType, lengths: dict[int, int], spectrum: Array) -> Cost:
    cost, last = _cost_of_transform(spectrum, lengths), len(spectrum.shape) - 1
    for axis in (each for each in lengths if spectrum.spec[each]):
        is_real = axis == last and kind in (FftType.RFFT, FftType.IRFFT)
        cost = cost.then(_cost_along_sharded(spectrum, lengths[axis], axis, is_real))
    return cost


def _movable_dims(site: Site, in_result: bool) -> list[int]:
    """The sharded axes that can be unsharded in its result, or else in its operand."""
    kind, lengths = _kind_and_lengths(site)
    if kind == (FftType.IRFFT if in_result else FftType.RFFT):
        return []
    return [axis for axis in list(lengths)[:-1] if site.operands[0].spec[axis]]


def _transposing_plans(site: Site) -> Iterator[Plan]:
    """These serve a result that is split as the operand is, but for one axis that has moved."""
    (kind, lengths), (operand,), (result,) = _kind_and_lengths(site), site.operands, site.results
    changed = [at for at, axes in enumerate(operand.spec) if axes != result.spec[at]]
    for axis, other in itertools.permutations(changed) if len(changed) == 2 else ():
        # `axis` is transformed where it is unsharded, and `other` is split in its place.
        is_last = bool(operand.spec[axis])
        outside, inside = (operand, result) if is_last else (result, operand)
        is_real_there = kind == (FftType.IRFFT if is_last else FftType.RFFT)
        moves = (outside.spec[axis], outside.spec[other]) == (inside.spec[other], ())
        if moves and not inside.spec[axis] and axis in list(lengths)[:-1] and not is_real_there:
            spectrum = _spectrum(site, kind).split_by(outside.spec)
            others = {at: size for at, size in lengths.items() if at != axis}
            size, devices = inside.shard_bytes, shards.devices(outside.spec[axis])
            exchange = (costs.all_to_all(size, devices) + costs.copy(2 * size)).holding(2 * size)
            cost = _cost_on_shards(kind, others, spectrum).then(exchange)
            cost = cost.then(_cost_of_transform(inside, {axis: lengths[axis]}))
            function = _into_transposed if is_last else _from_transposed
            body = functools.partial(function, kind, others, spectrum, axis, other)
            name = f"{'leaving' if is_last else 'taking'} the spectrum transposed"
            yield Plan(name, body, [operand.spec], [result.spec], cost)


def _into_transposed(
    kind: FftType, others: dict[int, int], spectrum: Array, axis: int, other: int, shard: jax.Array
) -> jax.Array:
    made = _transform(kind, others, spectrum.spec, shard)
    made = _moved(made, spectrum.spec[axis], axis, other, spectrum.shape[axis])
    return _along_unsharded(kind, made, axis)


def _from_transposed(
    kind: FftType, others: dict[int, int], spectrum: Array, axis: int, other: int, shard: jax.Array
) -> jax.Array:
    made = _along_unsharded(kind, shard, axis)
    made = _moved(made, spectrum.spec[axis], other, axis, spectrum.shape[other])
    return _transform(kind, others, spectrum.spec, made)


def _moved(shard: jax.Array, axes: Axes, source: int, target: int, size: int) -> jax.Array:
    """Splits `target` in place of `source`, which gets back its `size` without the padding."""
    padded = shards.length(shard.shape[target], axes) * shards.devices(axes)
    shard = shards.resized(shard, shards.with_entry(shard.shape, target, padded))
    moved = lax.all_to_all(shard, axes, target, source, tiled=True)
    return lax.slice_in_dim(moved, 0, size, axis=source)


def _along_unsharded(kind: FftType, shard: jax.Array, axis: int) -> jax.Array:
    step = FftType.IFFT if kind in _INVERSE else FftType.FFT
    function = functools.partial(lax.fft, fft_type=step, fft_lengths=(shard.shape[axis],))
    return lines.along(function, shard, axis)


def _cost_of_transform(spectrum: Array, lengths: dict[int, int]) -> Cost:
    steps = max(1, math.log2(math.prod(lengths.values())))
    return costs.nanoseconds(0.06 * spectrum.shard_bytes * steps)


def _cost_along_sharded(spectrum: Array, size: int, axis: int, is_real: bool) -> Cost:
    shape, axes, item_bytes = spectrum.shard_shape, spectrum.spec[axis], spectrum.dtype.itemsize
    if _has_few_lines(shape, size, axis, axes):
        return long_fft.cost(size, is_real, lines.count(shape, axis), item_bytes, axes)
    return lines.cost_of_dealing(shape, axis, axes, item_bytes)


def _cost_in_xla(site: Site) -> Cost:
    kind, lengths = _kind_and_lengths(site)
    spectrum = _spectrum(site, kind).replicated()
    gathering = resharding.cost_of_running_replicated(site.operands, site.results)
    return gathering + _cost_of_transform(spectrum, lengths)


def _has_few_lines(shape: tuple[int, ...], size: int, axis: int, axes: Axes) -> bool:
    """Whether they are too few to deal out, and can be transformed where they are."""
    return 2 * lines.count(shape, axis) <= shards.devices(axes) and long_fft.covers(size, axes)


def _transform(kind: FftType, lengths: dict[int, int], spec: Spec, array: jax.Array) -> jax.Array:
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


def _along_sharded(kind: FftType, size: int, array: jax.Array, axis: int, axes: Axes) -> jax.Array:
    if _has_few_lines(array.shape, size, axis, axes):
        return lines.from_end(long_fft.transform(kind, size, lines.to_end(array, axis), axes), axis)
    function = functools.partial(lax.fft, fft_type=kind, fft_lengths=(size,))
    taken = size // 2 + 1 if kind == FftType.IRFFT else size
    return lines.on_dealt(function, [array], axis, axes, taken)[0]


register(
    Rule(
        ("stablehlo.fft",),
        _plans,
        _cost_in_xla,
        keeps_spec=True,
        constraints=functools.partial(spectra.constraints, movable_dims=_movable_dims),
    )
)
