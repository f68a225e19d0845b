"""Proves that a loop's turn changes nothing on a device whose elements have all finished.

Beside JAX's own form of a vmapped loop it knows that of Equinox, on which Diffrax is built:

    while any(unfinished(y)) and count < most:
        y = where(active, step(y, any(is_first)), y)
        active = active & unfinished(y)
        count += 1

`count` goes on in an idle turn, but no value can tell if nothing reads it after the loop.
"""

from collections.abc import Iterable
from typing import NamedTuple

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import dataflow, stablehlo
from jaxmpi._jax.operations.sharded.loops.simplifier import Simplifier, is_passed_through
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

# These leave the leading dimensions as they are, if they keep their sizes.
_WINDOWS = {f"stablehlo.{each}" for each in ("concatenate", "reshape", "select", "slice")}


class Proof(NamedTuple):
    any_unfinished: ir.Operation  # The reduction in the loop's test.
    # The reductions in its body of flags that never rise again, such as `is_first`, each with the
    # place of its flags in the loop's state.
    falling: list[tuple[ir.Operation, int]]


def prove(loop: ir.Operation) -> Proof | None:
    test = loop.regions[0]
    has_token = not all(map(stablehlo.is_array, loop.operands))
    if has_token or any(map(stablehlo.is_opaque, stablehlo.operations_of(loop))):
        return None
    try:
        for reduction in filter(is_any, test.blocks[0].operations):
            if Simplifier({reduction.result: False}).simplified(mlir.returned_by(test)[0]) is False:
                return _Loop(loop, reduction).prove()
    except RecursionError:  # A test of hundreds of steps is not worth following.
        pass
    return None


def is_any(operation: ir.Operation) -> bool:
    """Whether it is `any` of a whole array."""
    if operation.operation.name != "stablehlo.reduce" or len(operation.results) != 1:
        return False
    steps = [each.operation.name for each in operation.regions[0].blocks[0].operations]
    ranks = operation.operands[0].type.rank, operation.result.type.rank
    is_or = steps == ["stablehlo.or", "stablehlo.return"] and ranks[0] > ranks[1] == 0
    return is_or and Simplifier({}).simplified(operation.operands[1]) is False


class _Loop:
    def __init__(self, loop: ir.Operation, any_unfinished: ir.Operation) -> None:
        self._loop, self._any_unfinished = loop, any_unfinished
        self._unfinished = any_unfinished.operands[0]
        self._test, self._body = (region.blocks[0] for region in loop.regions)
        self._old: list[Value] = list(self._body.arguments)
        self._new = mlir.returned_by(loop.regions[1])
        self._steps = [each.operation for each in self._body.operations]
        self._tested = set(dataflow.ancestors_of([self._unfinished], self._is_made_in_test))

    def prove(self) -> Proof | None:
        idle = Simplifier(dict.fromkeys(self._masks(), False))
        changed = {at for at in range(len(self._old)) if not idle.keeps(self._loop, at)}
        if any(self._test.arguments[at] in self._tested for at in changed):
            return None
        if any(True for at in changed for _ in self._loop.results[at].uses):
            return None
        falling = [(each, self._falling_flags(each)) for each in filter(is_any, self._steps)]
        kept = [(each, at) for each, at in falling if at is not None and at not in changed]
        return Proof(self._any_unfinished, kept)

    def _masks(self) -> list[Value]:
        """The values of the body that are false for each finished element."""
        values = *self._old, *(result for step in self._steps for result in step.results)
        before = self._testing(self._old)
        alike = (each for each in values if each.type == self._unfinished.type)
        recomputed = [each for each in alike if before.are_equal(each, self._unfinished)]
        carried = [each for at, each in enumerate(self._old) if self._is_carried_mask(at)]
        return [*recomputed, *carried]

    def _is_carried_mask(self, at: int) -> bool:
        """Such a mask starts as the test's result, follows it while true, and stays false."""
        mask, first = self._old[at], self._loop.operands[at]
        return (
            mask.type == self._unfinished.type
            and self._testing(self._loop.operands).are_equal(first, self._unfinished)
            and self._testing(self._new, {mask: True}).are_equal(self._new[at], self._unfinished)
            and Simplifier({mask: False}).keeps(self._loop, at)
            and self._tests_rows_apart()
        )

    def _testing(
        self, state: Iterable[Value], assumed: dict[Value, bool] | None = None
    ) -> Simplifier:
        return Simplifier(dict(zip(self._test.arguments, state, strict=True)) | (assumed or {}))

    def _tests_rows_apart(self) -> bool:
        """Whether an element's test reads only its own row of what changes.

        The induction supposes that all elements are active. Only then does it hold for each alone.
        """
        rows = self._unfinished.type.shape
        changing: set[Value] = {
            each
            for at, each in enumerate(self._test.arguments)
            if not is_passed_through(self._loop, at)
        }
        for step in (each.operation for each in self._test.operations):
            places = [at for at, each in enumerate(step.operands) if each in changing]
            if places and self._tested.intersection(step.results):
                arrays = *(step.operands[at] for at in places), *step.results
                has_rows = all(each.type.shape[: len(rows)] == rows for each in arrays)
                if not (has_rows and _keeps_leading_dims(step, places, len(rows))):
                    return False
                changing.update(step.results)
        return True

    def _is_made_in_test(self, value: Value) -> bool:
        return mlir.is_made_in(self._loop, value)

    def _falling_flags(self, reduction: ir.Operation) -> int | None:
        flags = Simplifier({}).simplified(reduction.operands[0])
        if isinstance(flags, bool) or flags not in self._old:
            return None
        at = self._old.index(flags)
        is_array = flags.type == reduction.operands[0].type  # A scalar may stand for one.
        return at if is_array and Simplifier({flags: False}).keeps(self._loop, at) else None


def _keeps_leading_dims(step: ir.Operation, places: list[int], count: int) -> bool:
    """Says whether it keeps so many leading dimensions of the operands at those places."""
    if step.name == "stablehlo.broadcast_in_dim":
        return mlir.numbers(step, "broadcast_dimensions")[:count] == tuple(range(count))
    if step.name == "stablehlo.reduce":
        return all(each >= count for each in mlir.numbers(step, "dimensions"))
    if step.name == "stablehlo.gather":
        numbers = dialect.GatherDimensionNumbers(step.attributes["dimension_numbers"])
        return places == [1] and min([numbers.index_vector_dim, *numbers.offset_dims]) >= count
    return step.name in _WINDOWS or stablehlo.is_elementwise(step)
