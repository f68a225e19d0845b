"""Computes a stencil's interior in the shards of the array that it updates.

    u.at[1:-1].set((u[2:] + u[:-2]) / 2)

The interior is two rows shorter than `u`, so its shards begin at other rows. It would be moved
there and back, with copies and masks for each move. As by hand, we compute all rows instead:

    jnp.where(is_interior, (shifted(u, -1) + shifted(u, 1)) / 2, u)

A shift is a pad that adds rows at one end and cuts as many from the other. XLA makes one exchange
of a halo of it, and one loop of the rest.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import lowering, program, shards, stablehlo
from jaxmpi._jax.operations.sharded.propagation import Propagation
from jaxmpi._jax.operations.sharded.rule import Site
from jaxmpi._jax.operations.sharded.rules import write_window
from jaxmpi._jax.operations.sharded.selection import Selection
from jaxmpi._jax.operations.sharded.shards import Spec
from jaxmpi._jax.operations.sharded.windows import Window
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

_WIDEST_HALO = 0.25  # Of a shard, unless that is less than one row.
_BROADCAST, _SLICE = "stablehlo.broadcast_in_dim", "stablehlo.slice"


class Stencil(NamedTuple):
    update: ir.Operation  # A scatter, or a dynamic update.
    window: Window
    interior: Value  # The value that it writes there.
    steps: list[ir.Operation]  # The elementwise operations that compute that, in order.


def find(chosen: Selection) -> list[Stencil]:
    """The last comes first, as an earlier one's result may be what a later one writes."""
    places = sorted(chosen.taken, reverse=True)
    return list(filter(None, (_stencil_at(chosen.taken[at][0], chosen.ours) for at in places)))


def _stencil_at(site: Site, specs: Propagation) -> Stencil | None:
    with lowering.tracing(site.mesh):
        if not (found := write_window.fixed_window(site)):
            return None
        window, interior = found
        array = window.array
        is_large = stablehlo.bytes_of(interior) >= write_window.LEAST_INTERIOR * array.bytes
        is_even = array.shard_size * shards.devices(array.axes) == array.size
        if not (is_large and is_even and max(array.shape) < 2**31 and _can_combine(site.operation)):
            return None
        steps, leaves = _steps_and_leaves(interior, site.operation)
        slices = list(filter(_is_plain_slice, leaves))
        pays = slices and all(_needs_only_a_halo(each, window, specs) for each in slices)
    if pays and _adds_few_exchanges(slices, window):
        return Stencil(site.operation, window, interior, steps)
    return None


def _needs_only_a_halo(slice: Value, window: Window, specs: Propagation) -> bool:
    """XLA takes much memory to shift an array that is split in another way."""
    array, place = window.array, program.place_of(mlir.maker_of_result(slice))
    site = None if place is None else specs.site(place)
    if not (site and site.operands[0].spec == array.spec):
        return False
    _, *ends = _padding_for(slice, [each.start for each in window.ranges], array.shape)
    return all(
        max(abs(low), abs(high)) <= max(1, _WIDEST_HALO * length)
        for axes, length, low, high in zip(array.spec, array.shard_shape, *ends, strict=True)
        if axes
    )


def _adds_few_exchanges(slices: Sequence[Value], window: Window) -> bool:
    """Many slices of the same rows had better be combined first, and then moved once."""
    split = [at for at, axes in enumerate(window.array.spec) if axes]
    starts = set()
    for each in map(mlir.maker_of_result, slices):
        skipped = mlir.numbers(each, "start_indices")
        starts.add((each.operands[0], tuple(skipped[at] for at in split)))
    own = tuple(window.ranges[at].start for at in split)
    halos = sum(start != own for _, start in starts)
    return halos <= 2 * (1 + sum(any(start) for _, start in starts))


def _steps_and_leaves(
    interior: Value, update: ir.Operation
) -> tuple[list[ir.Operation], list[Value]]:
    """A value that something else uses too is a leaf, as it has to be computed anyway."""
    steps: dict[ir.Operation, None] = {}
    values = [interior]
    for value in values:  # One with several users comes up again after the last of them.
        maker = mlir.maker_of(value)
        users = (use.owner.operation for use in value.uses)
        is_own = all(each == update or each in steps for each in users)
        is_beside = maker and mlir.parent_of(maker) == mlir.parent_of(update)
        is_new = is_beside and is_own and maker not in steps
        if maker and is_new and len(maker.operands) and stablehlo.is_elementwise(maker):
            steps[maker] = None
            values += maker.operands
    leaves = [each for each in dict.fromkeys(values) if mlir.maker_of(each) not in steps]
    return list(reversed(steps)), leaves


def _is_plain_slice(value: Value) -> bool:
    slice = mlir.made_by(value, _SLICE)
    return slice is not None and set(mlir.numbers(slice, "strides")) == {1}


def _padding_for(
    leaf: Value, starts: Sequence[int], shape: Sequence[int]
) -> tuple[Value, list[int], list[int]]:
    """An array, and the padding at its two ends that puts the leaf at `starts` in `shape`."""
    if _is_plain_slice(leaf):
        skipped = mlir.numbers(mlir.maker_of_result(leaf), "start_indices")
        starts = [start - each for start, each in zip(starts, skipped, strict=True)]
        leaf = mlir.maker_of_result(leaf).operands[0]
    triples = zip(shape, starts, leaf.type.shape, strict=True)
    return leaf, list(starts), [size - start - own for size, start, own in triples]


def _can_combine(update: ir.Operation) -> bool:
    """Whether it sets the elements, or combines the old and the new by one operation."""
    if not len(update.regions):
        return True
    block = update.regions[0].blocks[0]
    *steps, end = block.operations
    if not steps:
        return bool(end.operands[0] == block.arguments[1])
    is_plain = list(steps[0].operands) == list(block.arguments) and len(steps) == 1
    return is_plain and stablehlo.is_elementwise(steps[0]) and end.operands[0] == steps[0].result


def rewrite(stencil: Stencil) -> None:
    update, shape = stencil.update, stencil.window.array.shape
    starts, old = [each.start for each in stencil.window.ranges], update.operands[0]
    made: dict[Value, Value] = {}

    def of(value: Value) -> Value:
        if value not in made:
            made[value] = _placed(value, starts, shape, stencil.window.array.spec)
        return made[value]

    with update.location, ir.InsertionPoint(update):
        for step in stencil.steps:
            made[step.result] = _copy_of(step, list(map(of, step.operands)), shape)
        new = of(stencil.interior)
        for step in (
            list(update.regions[0].blocks[0].operations)[:-1] if len(update.regions) else ()
        ):
            new = _copy_of(step.operation, [old, new], shape)
        mlir.replace(update, [dialect.select(_mask_of(stencil.window), new, old)])
    for step in reversed(stencil.steps):
        step.erase()


def _placed(leaf: Value, starts: Sequence[int], shape: Sequence[int], spec: Spec = ()) -> Value:
    """An array of that shape, which holds the leaf at `starts`, and anything elsewhere."""
    if not (broadcast := mlir.made_by(leaf, _BROADCAST)):
        # Slices of the same rows share their halo, if the sharded dimensions are shifted first.
        array, low, high = _padding_for(leaf, starts, shape)
        split = {at for at, axes in enumerate(spec) if axes}
        for part in (split, set(range(len(shape))) - split):
            low_part, high_part = (
                [n * (at in part) for at, n in enumerate(e)] for e in (low, high)
            )
            array = _padded(array, low_part, high_part)
        return array
    (repeated,), dims = broadcast.operands, mlir.numbers(broadcast, "broadcast_dimensions")
    starts, sizes = [starts[at] for at in dims], [shape[at] for at in dims]
    if mlir.made_by(repeated, _BROADCAST):
        return _copy_of(broadcast, [_placed(repeated, starts, sizes)], shape)
    # How this smaller array is split is not known, so a slice of one is not turned into a shift.
    ends = [shape[at] - start - leaf.type.shape[at] for at, start in zip(dims, starts, strict=True)]
    return _copy_of(broadcast, [_padded(repeated, starts, ends)], shape)


def _padded(array: Value, low: Sequence[int], high: Sequence[int]) -> Value:
    if not any((*low, *high)):
        return array
    zero = dialect.convert(_with_shape(array, ()), _integer(0))
    return dialect.pad(array, zero, *map(ir.DenseI64ArrayAttr.get, (low, high, [0] * len(low))))


def _copy_of(step: ir.Operation, operands: Sequence[Value], shape: Sequence[int]) -> Value:
    """The same operation, on other operands and with a result of that shape."""
    copy = step.clone()
    for at, each in enumerate(operands):
        copy.operands[at] = each
    copy.results[0].set_type(_with_shape(step.results[0], shape))
    value: Value = copy.results[0]
    return value


def _mask_of(window: Window) -> Value:
    shape, tests = window.array.shape, []
    integers = _with_shape(_integer(0), shape)
    for dim in window.partial_dims:
        places, (start, rows, _) = dialect.iota(integers, dim), window.ranges[dim]
        for direction, bound in (("GE", start), ("LT", start + rows)):
            bounds = dialect.broadcast_in_dim(
                integers, _integer(bound), ir.DenseI64ArrayAttr.get([])
            )
            tests.append(
                dialect.compare(places, bounds, dialect.ComparisonDirectionAttr.get(direction))
            )
    return functools.reduce(dialect.and_, tests)


def _integer(number: int) -> Value:
    type = ir.RankedTensorType.get([], ir.IntegerType.get_signless(32))
    return mlir.constant(type, number)


def _with_shape(value: Value, shape: Sequence[int]) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(list(shape), value.type.element_type)
