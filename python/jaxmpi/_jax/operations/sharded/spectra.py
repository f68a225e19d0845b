"""Finds the spectra that can stay transposed, from the FFTs that make them to those that take them.

    jnp.fft.irfftn(weights * jnp.fft.rfftn(u))  # `u` is split along its first axis.

An FFT needs that axis unsharded, so an all-to-all splits the array along another. Left like that
for the product and the inverse, it takes two all-to-alls and not four.

A *region* is a set of arrays that have to be split alike, as operations on their elements join
them. Beside FFTs, only the program's arguments and results may give it a sharded array or take one
from it. Those are split as ever, so each takes an all-to-all where it *crosses* into the region or
out. The region stays transposed if its FFTs save more than that.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import dataflow, lines, shards, stablehlo, transitions
from jaxmpi._jax.operations.sharded.rule import Array, Constraint, Site
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

_BROADCAST, _REDUCE = "stablehlo.broadcast_in_dim", "stablehlo.reduce"
_MADE_ANYWHERE = ("stablehlo.constant", "stablehlo.iota")
# These leave a dimension as it is, if they keep its size.
_WINDOWS = {
    f"stablehlo.{each}"
    for each in ("select", "slice", "pad", "concatenate", "dynamic_slice", "dynamic_update_slice")
}

_CROSSING = 1.25  # What XLA's move of an array costs, as a multiple of an FFT's own all-to-all.
_TURNS = 4  # We suppose that a loop takes at least so many.

# For an FFT, the sharded dimensions that can be unsharded in its result (True) or in its operand.
MovableDims = Callable[[Site, bool], list[int]]


class Transposition(NamedTuple):
    """Two dimensions of an array. In the region, the second is split in place of the first."""

    source: int
    target: int

    def apply(self, array: Array) -> shards.Spec:
        spec = shards.with_entry(array.spec, self.target, array.spec[self.source])
        return shards.with_entry(spec, self.source, ())


class _End(NamedTuple):
    """An FFT at a region's edge."""

    site: Site
    makes_it: bool
    dims: Transposition


class _Crossing(NamedTuple):
    """An operation in a region takes a sharded argument, or the program returns an array of it."""

    operation: ir.Operation
    operand: int
    array: Array  # As it is split outside.
    dims: Transposition


def constraints(
    sites: Sequence[Site], sharded_ends: Sequence[Array], movable_dims: MovableDims
) -> Iterator[Constraint]:
    """An FFT transposes once at most, so it is an end of one region at most."""
    free = {site.operation: site for site in sites}
    tried: set[tuple[Value, Transposition]] = set()  # A region may have a hundred FFTs.
    for site in sites:
        for dims in _transpositions(site, movable_dims(site, True)):
            region = _Region(free, sharded_ends, tried)
            ends = region.ends_from(site.operation.result, dims)
            axes = site.results[0].spec[dims.source]
            can_transpose = all(_can_transpose(end, axes, movable_dims) for end in ends)
            if ends and can_transpose and _pays(ends, region.crossings, axes):
                for end in ends:
                    del free[end.site.operation]
                    yield from _pins(end)
                for each in region.crossings:
                    yield Constraint(
                        site, each.dims.apply(each.array), each.operand, other=each.operation
                    )
                break


def _pays(ends: Sequence[_End], crossings: Sequence[_Crossing], axes: shards.Axes) -> bool:
    """An argument is moved once, however many operations take it."""
    if any([each.array.spec[at] for at in each.dims] != [axes, ()] for each in crossings):
        return False
    # On a mesh of several axes, `transitions.py` would take the crossing over and end the region.
    if crossings and transitions.has_several_axes(ends[0].site.mesh):
        return False
    moved = {(each.operation.operands[each.operand], each.dims): each.array for each in crossings}
    saved = sum(_turns(end.site) * max(each.bytes for each in end.site.arrays) for end in ends)
    return saved > _CROSSING * sum(each.bytes for each in moved.values())


def _turns(site: Site) -> int:
    around = dataflow.control_flow_around(site.operation)
    return _TURNS if any(each.name == dataflow.LOOP for each in around) else 1


def _transpositions(site: Site, movable: list[int]) -> Iterator[Transposition]:
    (spectrum,) = site.results
    for source in movable:
        axes = spectrum.spec[source]
        for target, size in enumerate(spectrum.shape):
            padded = shards.length(size, axes) * shards.devices(axes)
            if not spectrum.spec[target] and padded <= lines.MOST_PADDING * size:
                yield Transposition(source, target)


def _can_transpose(end: _End, axes: shards.Axes, movable_dims: MovableDims) -> bool:
    operand, result = (each.spec for each in end.site.arrays)
    is_split_so = operand == result and [operand[each] for each in end.dims] == [axes, ()]
    return is_split_so and end.dims.source in movable_dims(end.site, end.makes_it)


def _pins(end: _End) -> Iterator[Constraint]:
    (operand,), (result,) = end.site.operands, end.site.results
    yield Constraint(end.site, operand.spec if end.makes_it else end.dims.apply(operand), operand=0)
    yield Constraint(end.site, end.dims.apply(result) if end.makes_it else result.spec)


class _Foreign(Exception):
    """Something else than an FFT would have to transpose an array of the region."""


class _Region:
    def __init__(
        self,
        ffts: dict[ir.Operation, Site],
        sharded_ends: Sequence[Array],
        tried: set[tuple[Value, Transposition]],
    ) -> None:
        self._ffts, self._tried = ffts, tried
        self._sharded = sharded_ends
        self.crossings: list[_Crossing] = []
        self._dims: dict[Value, Transposition] = {}  # For each of its values.
        self._waiting: list[Value] = []
        self._ends: dict[ir.Operation, _End] = {}

    def ends_from(self, first: Value, dims: Transposition) -> list[_End]:
        """There are none if the region cannot stay transposed."""
        try:
            self._add(first, dims)
            for value in self._waiting:
                self._follow_maker(value)
                for use in value.uses:
                    self._follow_user(value, use.owner.operation, use.operand_number)
        except _Foreign:
            return []
        return list(self._ends.values())

    def _add(self, value: Value, dims: Transposition) -> None:
        self._check_is_not_sharded(value)
        if value not in self._dims:
            if (value, dims) in self._tried:
                raise _Foreign
            self._tried.add((value, dims))
            self._waiting.append(value)
        if self._dims.setdefault(value, dims) != dims:
            raise _Foreign

    def _follow_maker(self, value: Value) -> None:
        maker, at = dataflow.origin_of(value)
        if maker.name in dataflow.PASSING_ON:
            self._pass_on(maker, at, self._dims[value])
        elif maker.name not in ("func.func", *_MADE_ANYWHERE):
            self._follow(maker, len(maker.operands) + at, self._dims[value])

    def _follow_user(self, value: Value, user: ir.Operation, at: int) -> None:
        if user.name == "stablehlo.return":
            user = mlir.parent_of(user)
        if user.name == "func.return":
            if array := self._sharded_like(value):
                self.crossings.append(_Crossing(user, at, array, self._dims[value]))
        elif user.name in dataflow.PASSING_ON:
            self._pass_on(user, at, self._dims[value])
        else:
            self._follow(user, at, self._dims[value])

    def _pass_on(self, control: ir.Operation, at: int, dims: Transposition) -> None:
        for each in _passed_on(control, at):
            is_operand = at < len(control.operands) and each == control.operands[at]
            if not (is_operand and self._crosses(control, at, dims)):
                self._add(each, dims)

    def _crosses(self, operation: ir.Operation, at: int, dims: Transposition) -> bool:
        """Whether that operand is a sharded argument. It is then noted, unless it is in a loop."""
        value = operation.operands[at]
        if not (array := _is_argument(value) and self._sharded_like(value)):
            return False
        if any(dataflow.control_flow_around(operation)):
            raise _Foreign
        if (crossing := _Crossing(operation, at, array, dims)) not in self.crossings:
            self.crossings.append(crossing)
        return True

    def _follow(self, operation: ir.Operation, known: int, dims: Transposition) -> None:
        """`known` counts the operation's operands and then its results."""
        if site := self._ffts.get(operation):
            end = _End(site, known > 0, dims)
            if self._ends.setdefault(operation, end) != end:
                raise _Foreign
            return
        labels = _labels_of(operation)
        wanted = [labels[known][each] for each in dims]
        values = *operation.operands, *operation.results
        for at, (value, own) in enumerate(zip(values, labels, strict=True)):
            if all(each in own for each in wanted):
                its = Transposition(*map(own.index, wanted))
                if not (at < len(operation.operands) and self._crosses(operation, at, its)):
                    self._add(value, its)
            # What is repeated or summed along one of the two is small, as wavenumbers or a norm.
            elif own and operation.name not in (_BROADCAST, _REDUCE):
                raise _Foreign
            elif operation.name == _BROADCAST:
                for each in dataflow.ancestors_of([value], _is_more_than_a_number):
                    self._check_is_not_sharded(each)

    def _check_is_not_sharded(self, value: Value) -> None:
        if _is_argument(value) and self._sharded_like(value):
            raise _Foreign

    def _sharded_like(self, value: Value) -> Array | None:
        """The program's arguments and results are known only by their shapes and types."""
        type = tuple(value.type.shape), stablehlo.dtype_of(value)
        found = {each for each in self._sharded if (each.shape, each.dtype) == type}
        if len(found) > 1:
            raise _Foreign
        return next(iter(found), None)


def _is_argument(value: Value) -> bool:
    return dataflow.origin_of(value)[0].name == "func.func" and stablehlo.is_array(value)


def _is_more_than_a_number(value: Value) -> bool:
    return stablehlo.is_array(value) and value.type.rank > 0


def _labels_of(operation: ir.Operation) -> list[list[Hashable]]:
    """Labels each dimension of each array. Those that it leaves as they are get equal labels."""
    values = *operation.operands, *operation.results
    if not all(map(stablehlo.is_array, values)):
        raise _Foreign
    shapes = [each.type.shape for each in values]
    places: list[Sequence[int]] = [range(len(each)) for each in shapes]
    if operation.name == _BROADCAST:
        places[0] = mlir.numbers(operation, "broadcast_dimensions")
    elif operation.name == "stablehlo.transpose":
        places[1] = mlir.numbers(operation, "permutation")
    elif operation.name == _REDUCE:
        summed = mlir.numbers(operation, "dimensions")
        kept = [at for at in places[0] if at not in summed]
        places[len(operation.operands) :] = [kept] * len(operation.results)
    elif operation.name == "stablehlo.reshape":
        places = [[math.prod(each[:at]) for at in range(len(each))] for each in shapes]
    elif not (operation.name in _WINDOWS or stablehlo.is_elementwise(operation)):
        raise _Foreign
    return [list(zip(*each, strict=True)) for each in zip(places, shapes, strict=True)]


def _passed_on(control: ir.Operation, at: int) -> list[Value]:
    """All the names that one value of a loop, a branch or a barrier has."""
    if control.name == dataflow.LOOP:
        inside = [each.blocks[0].arguments[at] for each in control.regions]
        returned = mlir.returned_by(control.regions[1])[at]
        return [control.operands[at], *inside, returned, control.results[at]]
    given = [mlir.returned_by(each)[at] for each in control.regions] or [control.operands[at]]
    return [*given, control.results[at]]
