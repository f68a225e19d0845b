"""Finds the integers of a program that are known before it runs.

JAX turns `x.at[3:9:2]` into the indices `3 + 2 * iota(3)`. These may be too many to compute here,
so each is described by a formula: a constant, plus a factor times its place along each dimension.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import stablehlo
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

Formula = np.ndarray  # The constant and then the factors, as Python's integers.

_MOST_STEPS = 200  # JAX's own formulas take fewer.
_COMPARISONS = {"LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge}


class _NotAffineError(Exception):
    pass


def number(scalar: Value) -> int | None:
    found = formula(scalar, ())
    return None if found is None else int(found[0])


def formula(value: Value, last_places: Sequence[int]) -> Formula | None:
    """Describes the elements at these places along the last dimensions.

    Their places along the other dimensions are the formula's variables.
    """
    sizes = value.type.shape[: value.type.rank - len(last_places)]
    one, *places = np.eye(len(sizes) + 1, dtype=int).astype(object)
    try:
        return _Evaluation(sizes).of(value, [*places, *(one * each for each in last_places)])
    except _NotAffineError:
        return None


class _Evaluation:
    def __init__(self, sizes: Sequence[int]) -> None:
        self._last = np.array([size - 1 for size in sizes], object)
        self._one = np.array([1, *[0] * len(sizes)], object)
        self._steps = 0

    def of(self, value: Value, place: Sequence[Formula]) -> Formula:
        maker, self._steps = mlir.maker_of(value), self._steps + 1
        dtype = stablehlo.dtype_of(value)
        if not maker or self._steps > _MOST_STEPS or dtype.kind not in "biu":
            raise _NotAffineError
        found: Formula = self._result_of(maker, place)
        least, greatest = self._bounds(found)
        valid = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if least < valid[0] or greatest > valid[1]:  # It would wrap around.
            raise _NotAffineError
        return found

    def _result_of(self, maker: ir.Operation, place: Sequence[Formula]) -> Any:
        name, shape = maker.name.removeprefix("stablehlo."), maker.results[0].type.shape
        if name == "constant":
            return self._one * self._element(maker, place)
        if name == "iota":
            return place[mlir.number(maker, "iota_dimension")]
        if name == "concatenate":
            return self._part(maker, place)
        if name == "broadcast_in_dim":
            dims = mlir.numbers(maker, "broadcast_dimensions")
            pairs = zip(dims, maker.operands[0].type.shape, strict=True)
            return self.of(maker.operands[0], [place[at] * (size > 1) for at, size in pairs])
        if name == "reverse":
            dims = mlir.numbers(maker, "dimensions")
            mirrored = [self._one * (size - 1) - at for at, size in zip(place, shape, strict=True)]
            place = [(mirrored if at in dims else place)[at] for at in range(len(shape))]
            return self.of(maker.operands[0], place)
        if name == "reshape":
            before = maker.operands[0].type.shape
            if [each for each in before if each > 1] != [each for each in shape if each > 1]:
                raise _NotAffineError
            long = (at for at, size in zip(place, shape, strict=True) if size > 1)
            return self.of(
                maker.operands[0], [next(long) if n > 1 else 0 * self._one for n in before]
            )
        return self._elementwise(name, maker, place)

    def _elementwise(self, name: str, maker: ir.Operation, place: Sequence[Formula]) -> Any:
        def operand(at: int) -> Formula:
            value = maker.operands[at]
            return self.of(value, place[: value.type.rank])

        match name:
            case "convert":
                return operand(0)
            case "add":
                return operand(0) + operand(1)
            case "subtract":
                return operand(0) - operand(1)
            case "multiply":
                left, right = sorted((operand(0), operand(1)), key=lambda each: each[1:].any())
                return self._constant(left) * right
            case "select":
                return operand(1 if self._constant(operand(0)) else 2)
            case "minimum" | "maximum":
                return self._in_order(operand(0), operand(1))[name == "maximum"]
            case "clamp":
                return self._in_order(self._in_order(operand(0), operand(1))[1], operand(2))[0]
            case "compare":
                direction = str(maker.attributes["comparison_direction"])[-3:-1]
                if direction in _COMPARISONS:
                    return self._one * self._always(
                        _COMPARISONS[direction], operand(0) - operand(1)
                    )
        raise _NotAffineError

    def _element(self, constant: ir.Operation, place: Sequence[Formula]) -> int:
        shape, value = constant.results[0].type.shape, constant.attributes["value"]
        if not getattr(value, "is_splat", False) and math.prod(shape) > _MOST_STEPS:
            raise _NotAffineError
        listed = re.match(r"dense<([-\d, \[\]]+)>", str(value))
        if not listed:
            raise _NotAffineError
        numbers = list(map(int, re.findall(r"-?\d+", listed[1])))
        if len(numbers) == 1:
            return numbers[0]
        return numbers[np.ravel_multi_index(tuple(map(self._constant, place)), shape)]

    def _part(self, concatenation: ir.Operation, place: Sequence[Formula]) -> Formula:
        dim = mlir.number(concatenation, "dimension")
        at = self._constant(place[dim])
        for each in concatenation.operands:
            if at < each.type.shape[dim]:
                return self.of(each, [*place[:dim], self._one * at, *place[dim + 1 :]])
            at -= each.type.shape[dim]
        raise _NotAffineError

    def _bounds(self, found: Formula) -> tuple[int, int]:
        changes = found[1:] * self._last
        return found[0] + sum(changes[changes < 0]), found[0] + sum(changes[changes > 0])

    def _constant(self, found: Formula) -> int:
        least, greatest = self._bounds(found)
        if least != greatest:
            raise _NotAffineError
        return least

    def _always(self, compare: Callable[[int, int], bool], difference: Formula) -> int:
        """The comparison with zero, if it comes out alike for all elements."""
        least, greatest = (compare(each, 0) for each in self._bounds(difference))
        if least != greatest:
            raise _NotAffineError
        return int(least)

    def _in_order(self, one: Formula, other: Formula) -> tuple[Formula, Formula]:
        least, greatest = self._bounds(one - other)
        if least < 0 < greatest:
            raise _NotAffineError
        return (one, other) if greatest <= 0 else (other, one)
