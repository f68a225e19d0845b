"""Keeps XLA from working out a collective of constants by itself.

    before:  all_reduce(constant(rank))          # XLA makes it rank * devices.
    after:   all_reduce(hidden(constant(rank)))  # XLA asks the other devices.

XLA takes a constant to be the same on all ranks. Where it finds that a collective's operand holds
one number throughout, it multiplies or repeats that number, and asks nobody. So the constants
from which it may find that are hidden: the values stay, but XLA's simplifier cannot see them.
Other programs stay as they are, and keep their cache keys.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from jax.extend.mlir import ir

from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

_COLLECTIVES = ("all_gather", "all_reduce", "all_to_all", "reduce_scatter")
_SUMS = ("reduce", "dot_general")  # Over a sharded axis, each becomes an all-reduce.
_MOVES = ("broadcast_in_dim", "reshape", "transpose", "sdy.sharding_constraint", "custom_call")
_PICKS = ("slice", "dynamic_slice", "gather", "reduce")
_ZERO_WINS = ("and", "multiply", "dot_general")
_MARKS_OF_SHARDING = ('"Sharding', '"SPMD', '"xla.sdy')

_Operand = tuple[ir.Operation, int]  # An operation, and which of its operands.


class _Known(enum.IntEnum):
    NOTHING = 0
    VALUES = 1
    ONE_VALUE_NOT_ZERO = 2
    ONE_VALUE = 3


class _Array(NamedTuple):
    """What XLA may find out while it compiles."""

    known: _Known = _Known.NOTHING
    # The constant operands that have decided its values, although it is made of a sharded array.
    deciders: frozenset[_Operand] = frozenset()

    @property
    def has_one_value(self) -> bool:
        return self.known >= _Known.ONE_VALUE_NOT_ZERO


_UNKNOWN = _Array()


def protect(module: ir.Module) -> ir.Module:
    """Takes StableHLO, and gives a copy if there is anything to protect."""
    if not _Analysis(module).operands:
        return module
    copy = mlir.copy_of(module)
    for operation, place in _Analysis(copy).operands:
        mlir.hide_operand(operation, place)
    return copy


class _Analysis:
    def __init__(self, module: ir.Module) -> None:
        functions = (each.operation for each in module.body.operations)
        self._functions = {mlir.text(each, "sym_name"): each for each in functions}
        self._calls: dict[tuple[str, tuple[_Array, ...]], Sequence[_Array]] = {}
        self._arrays: dict[Value, _Array] = {}
        self.operands: set[_Operand] = set()  # That need a barrier.
        self._follow(self._functions["main"].regions[0], ())

    def _follow(self, region: ir.Region, arguments: Sequence[_Array]) -> Sequence[_Array]:
        block, arrays = region.blocks[0], self._arrays
        arrays.update(zip(block.arguments, arguments, strict=False))
        given: Sequence[_Array] = ()
        for view in block.operations:
            operation = view.operation
            given = [arrays.get(each, _UNKNOWN) for each in operation.operands]
            results = self._apply(operation, operation.name.removeprefix("stablehlo."), given)
            for place, result in enumerate(operation.results):
                arrays[result] = results if isinstance(results, _Array) else results[place]
        return given

    def _apply(
        self, operation: ir.Operation, name: str, given: Sequence[_Array]
    ) -> _Array | Sequence[_Array]:
        if name == "func.call":
            key = mlir.symbol(operation, "callee"), tuple(given)
            if key not in self._calls:
                self._calls[key] = self._follow(self._functions[key[0]].regions[0], given)
            return self._calls[key]
        if name in ("sdy.manual_computation", "while"):
            return [self._follow(region, given) for region in operation.regions][-1]
        if name in ("case", "if"):
            branches = zip(*(self._follow(region, ()) for region in operation.regions), strict=True)
            return [max(each, key=_how_known) for each in branches] if given[0].known else _UNKNOWN
        result = _result_of(operation, name, given)
        if name in _SUMS and result.has_one_value:
            self.operands |= result.deciders
        if name not in _COLLECTIVES:
            return result
        self.operands |= {(operation, at) for at, each in enumerate(given) if each.has_one_value}
        return _UNKNOWN


def _how_known(array: _Array) -> _Known:
    return array.known


def _result_of(operation: ir.Operation, name: str, given: Sequence[_Array]) -> _Array:
    if name == "constant":
        value = mlir.only_value_of(operation)
        if value is None:
            return _Array(_Known.VALUES)
        return _Array(_Known.ONE_VALUE_NOT_ZERO if value else _Known.ONE_VALUE)
    if not any(each.known for each in given):
        return _Array(_Known.VALUES) if name == "iota" else _UNKNOWN
    if name == "custom_call" and not str(operation.attributes["call_target_name"]).startswith(
        _MARKS_OF_SHARDING
    ):
        return _UNKNOWN
    known = min(each.known for each in given)
    if not known:
        return _decided_by_one_operand(operation, name, given)
    if name in _PICKS or (known > _Known.VALUES and not _keeps_nonzero(operation, name)):
        known = _Known.ONE_VALUE
    is_marked = name in ("sdy.sharding_constraint", "custom_call")
    deciders = frozenset([(operation, 0)] * is_marked).union(*(each.deciders for each in given))
    return _Array(known, deciders)


def _decided_by_one_operand(operation: ir.Operation, name: str, given: Sequence[_Array]) -> _Array:
    places = []
    if (
        name == "select"
        and given[0].has_one_value
        and any(each.has_one_value for each in given[1:])
    ):
        places = [0]
    elif name == "or":
        places = [at for at, each in enumerate(given) if each.has_one_value]
    elif name == "power":
        places = [1] * (given[1].known == _Known.ONE_VALUE)
    elif name in _ZERO_WINS and mlir.holds_integers(operation.results[0]):  # Zero times NaN is NaN.
        places = [at for at, each in enumerate(given) if each.known == _Known.ONE_VALUE]
    return _Array(_Known.ONE_VALUE, frozenset([(operation, places[0])])) if places else _UNKNOWN


def _keeps_nonzero(operation: ir.Operation, name: str) -> bool:
    return name in _MOVES or (name == "convert" and mlir.holds_integers(operation.operands[0]))
