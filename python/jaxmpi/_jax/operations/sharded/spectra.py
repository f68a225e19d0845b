"""Finds the spectra that can stay transposed, from the FFTs that make them to those that take them.

    jnp.fft.irfftn(weights * jnp.fft.rfftn(u))  # `u` is split along its first axis.

An FFT needs that axis whole, so an all-to-all splits the array along another. Left like that for
the product and the inverse, it takes two all-to-alls and not four.

A *region* is a set of arrays that have to be split alike, as operations on their elements join
them. It stays transposed only if nothing but FFTs gives it a sharded array or takes one from it.
So the program's arguments and results are split as ever, and no other all-to-all is added.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from jaxmpi._jax.operations.sharded import dataflow, lines, shards, stablehlo
from jaxmpi._jax.operations.sharded.rule import Array, Constraint, Site
from jaxmpi._jax.private import mlir

_BROADCAST, _REDUCE = "stablehlo.broadcast_in_dim", "stablehlo.reduce"
_MADE_ANYWHERE = ("stablehlo.constant", "stablehlo.iota")
# These leave a dimension as it is, if they keep its size.
_WINDOWS = {
    f"stablehlo.{each}"
    for each in ("select", "slice", "pad", "concatenate", "dynamic_slice", "dynamic_update_slice")
}

# For an FFT, the sharded dimensions that can be whole in its result (True) or in its operand.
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


def constraints(
    sites: Sequence[Site], sharded_ends: Sequence[Array], movable_dims: MovableDims
) -> Iterator[Constraint]:
    """An FFT transposes once at most, so it is an end of one region at most."""
    free = {site.operation: site for site in sites}
    tried: set[tuple[Any, Transposition]] = set()  # A region may have a hundred FFTs.
    for site in sites:
        for dims in _transpositions(site, movable_dims(site, True)):
            ends = _Region(free, sharded_ends, tried).ends_from(site.operation.result, dims)
            axes = site.results[0].spec[dims.source]
            if ends and all(_can_transpose(end, axes, movable_dims) for end in ends):
                for end in ends:
                    del free[end.site.operation]
                    yield from _pins(end)
                break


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
        ffts: dict[Any, Site],
        sharded_ends: Sequence[Array],
        tried: set[tuple[Any, Transposition]],
    ) -> None:
        self._ffts, self._tried = ffts, tried
        self._sharded = {(each.shape, each.dtype) for each in sharded_ends}
        self._dims: dict[Any, Transposition] = {}  # For each of its values.
        self._waiting: list[Any] = []
        self._ends: dict[Any, _End] = {}

    def ends_from(self, first: Any, dims: Transposition) -> list[_End]:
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

    def _add(self, value: Any, dims: Transposition) -> None:
        if value not in self._dims:
            if (value, dims) in self._tried:
                raise _Foreign
            self._tried.add((value, dims))
            self._waiting.append(value)
        if self._dims.setdefault(value, dims) != dims:
            raise _Foreign

    def _follow_maker(self, value: Any) -> None:
        maker, at = dataflow.origin_of(value)
        if maker.name == "func.func":
            self._check_is_not_sharded(value)
        elif maker.name in dataflow.PASSING_ON:
            for each in _passed_on(maker, at):
                self._add(each, self._dims[value])
        elif maker.name not in _MADE_ANYWHERE:
            self._follow(maker, len(maker.operands) + at, self._dims[value])

    def _follow_user(self, value: Any, user: Any, at: int) -> None:
        if user.name == "func.return":
            raise _Foreign
        if user.name == "stablehlo.return":
            user = user.parent.operation
        if user.name in dataflow.PASSING_ON:
            for each in _passed_on(user, at):
                self._add(each, self._dims[value])
        else:
            self._follow(user, at, self._dims[value])

    def _follow(self, operation: Any, known: int, dims: Transposition) -> None:
        """`known` counts the operation's operands and then its results."""
        if site := self._ffts.get(operation):
            end = _End(site, known > 0, dims)
            if self._ends.setdefault(operation, end) != end:
                raise _Foreign
            return
        labels = _labels_of(operation)
        wanted = [labels[known][each] for each in dims]
        for value, own in zip((*operation.operands, *operation.results), labels, strict=True):
            if all(each in own for each in wanted):
                self._add(value, Transposition(*map(own.index, wanted)))
            # What is repeated or summed along one of the two is small, as wavenumbers or a norm.
            elif own and operation.name not in (_BROADCAST, _REDUCE):
                raise _Foreign
            elif operation.name == _BROADCAST:
                for each in dataflow.ancestors_of([value], _is_more_than_a_number):
                    self._check_is_not_sharded(each)

    def _check_is_not_sharded(self, value: Any) -> None:
        """Of an argument, which is known only by its shape and type."""
        is_argument = dataflow.origin_of(value)[0].name == "func.func" and stablehlo.is_array(value)
        if is_argument and (tuple(value.type.shape), stablehlo.dtype_of(value)) in self._sharded:
            raise _Foreign


def _is_more_than_a_number(value: Any) -> bool:
    return stablehlo.is_array(value) and value.type.rank > 0


def _labels_of(operation: Any) -> list[list[Hashable]]:
    """Labels each dimension of each array. Those that it leaves as they are get equal labels."""
    values = *operation.operands, *operation.results
    if not all(map(stablehlo.is_array, values)):
        raise _Foreign
    shapes = [each.type.shape for each in values]
    places: list[Sequence[int]] = [range(len(each)) for each in shapes]
    if operation.name == _BROADCAST:
        places[0] = stablehlo.numbers(operation, "broadcast_dimensions")
    elif operation.name == "stablehlo.transpose":
        places[1] = stablehlo.numbers(operation, "permutation")
    elif operation.name == _REDUCE:
        summed = stablehlo.numbers(operation, "dimensions")
        kept = [at for at in places[0] if at not in summed]
        places[len(operation.operands) :] = [kept] * len(operation.results)
    elif operation.name == "stablehlo.reshape":
        places = [[math.prod(each[:at]) for at in range(len(each))] for each in shapes]
    elif not (operation.name in _WINDOWS or stablehlo.is_elementwise(operation)):
        raise _Foreign
    return [list(zip(*each, strict=True)) for each in zip(places, shapes, strict=True)]


def _passed_on(control: Any, at: int) -> list[Any]:
    """All the names that one value of a loop, a branch or a barrier has."""
    if control.name == dataflow.LOOP:
        inside = [each.blocks[0].arguments[at] for each in control.regions]
        returned = mlir.returned_by(control.regions[1])[at]
        return [control.operands[at], *inside, returned, control.results[at]]
    given = [mlir.returned_by(each)[at] for each in control.regions] or [control.operands[at]]
    return [*given, control.results[at]]
