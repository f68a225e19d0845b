"""Where the values of a program come from, also through its loops and branches."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jaxlib.mlir import ir

from jaxmpi._jax.operations.sharded import stablehlo
from jaxmpi._jax.private import mlir

LOOP, _BARRIER = "stablehlo.while", "stablehlo.optimization_barrier"
# These hand each of their values on as it is, and apart from the others.
PASSING_ON = (*stablehlo.CONTROL_FLOW, _BARRIER, "stablehlo.return", "func.return")


def origin_of(value: Any) -> tuple[Any, int]:
    """The operation whose result or argument it is, and which."""
    if maker := stablehlo.maker_of(value):
        return maker, ir.OpResult(value).result_number
    return value.owner.owner.operation, ir.BlockArgument(value).arg_number


def sources_of(value: Any) -> list[Any]:
    """The values from which it is computed in one step."""
    maker, at = origin_of(value)
    if maker.name == LOOP:
        return [maker.operands[at], mlir.returned_by(maker.regions[1])[at], *conditions_of(maker)]
    if maker.name in stablehlo.CONTROL_FLOW:
        return [*(mlir.returned_by(each)[at] for each in maker.regions), *conditions_of(maker)]
    return [maker.operands[at]] if maker.name == _BARRIER else list(maker.operands)


def ancestors_of(values: Iterable[Any], goes_on: Callable[[Any], bool]) -> Iterator[Any]:
    """The values themselves, and the sources of each one for which `goes_on` is true."""
    waiting = list(dict.fromkeys(values))
    seen = set(waiting)
    for value in waiting:
        yield value
        for source in sources_of(value) if goes_on(value) else ():
            if source not in seen:
                seen.add(source)
                waiting.append(source)


def conditions_of(control: Any) -> list[Any]:
    """The values that decide what a loop or a branch runs."""
    return mlir.returned_by(control.regions[0]) if control.name == LOOP else list(control.operands)


def control_flow_around(operation: Any) -> Iterator[Any]:
    """From the innermost."""
    while (operation := operation.parent.operation).name in stablehlo.CONTROL_FLOW:
        yield operation


def is_invariant(value: Any, user: Any) -> bool:
    """Whether the user is in a loop, in whose every turn the value is the same."""
    loop = user.parent.operation
    if loop.name != LOOP:
        return False

    def is_computed_inside(each: Any) -> bool:
        maker = stablehlo.maker_of(each)
        return bool(maker) and maker.parent.operation == loop

    for each in ancestors_of([value], is_computed_inside):
        maker, at = origin_of(each)
        if maker == loop:
            if mlir.returned_by(loop.regions[1])[at] != each:
                return False
        elif is_computed_inside(each) and (len(maker.regions) or stablehlo.is_opaque(maker)):
            return False
    return True
