"""Where the values of a program come from, also through its loops and branches."""

from collections.abc import Callable, Iterable, Iterator

from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import stablehlo
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

LOOP, _BARRIER = "stablehlo.while", "stablehlo.optimization_barrier"
# These hand each of their values on as it is, and apart from the others.
PASSING_ON = (*stablehlo.CONTROL_FLOW, _BARRIER, "stablehlo.return", "func.return")


def origin_of(value: Value) -> tuple[ir.Operation, int]:
    """The operation whose result or argument it is, and which."""
    if maker := mlir.maker_of(value):
        return maker, ir.OpResult(value).result_number
    argument: ir.BlockArgument[ir.Type] = ir.BlockArgument(value)
    return argument.owner.owner.operation, argument.arg_number


def sources_of(value: Value) -> list[Value]:
    """The values from which it is computed in one step."""
    maker, at = origin_of(value)
    if maker.name == LOOP:
        return [maker.operands[at], mlir.returned_by(maker.regions[1])[at], *conditions_of(maker)]
    if maker.name in stablehlo.CONTROL_FLOW:
        return [*(mlir.returned_by(each)[at] for each in maker.regions), *conditions_of(maker)]
    return [maker.operands[at]] if maker.name == _BARRIER else list(maker.operands)


def ancestors_of(values: Iterable[Value], goes_on: Callable[[Value], bool]) -> Iterator[Value]:
    """The values themselves, and the sources of each one for which `goes_on` is true."""
    waiting = list(dict.fromkeys(values))
    seen = set(waiting)
    for value in waiting:
        yield value
        for source in sources_of(value) if goes_on(value) else ():
            if source not in seen:
                seen.add(source)
                waiting.append(source)


def conditions_of(control: ir.Operation) -> list[Value]:
    """The values that decide what a loop or a branch runs."""
    return mlir.returned_by(control.regions[0]) if control.name == LOOP else list(control.operands)


def control_flow_around(operation: ir.Operation) -> Iterator[ir.Operation]:
    """Gives the loops and branches in which it stands, from the innermost."""
    while (operation := mlir.parent_of(operation)).name in stablehlo.CONTROL_FLOW:
        yield operation


def is_invariant(value: Value, user: ir.Operation) -> bool:
    """Whether the user is in a loop, in whose every turn the value is the same."""
    loop = mlir.parent_of(user)
    if loop.name != LOOP:
        return False

    def is_computed_inside(each: Value) -> bool:
        return mlir.is_made_in(loop, each)

    for each in ancestors_of([value], is_computed_inside):
        maker, at = origin_of(each)
        if maker == loop:
            if mlir.returned_by(loop.regions[1])[at] != each:
                return False
        elif is_computed_inside(each) and (len(maker.regions) or stablehlo.is_opaque(maker)):
            return False
    return True
