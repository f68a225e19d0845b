"""Marks the loops whose idle turns change nothing, and gives them the form that the pass needs."""

import functools

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.compiler.hlo_rewrites.independent_loops import MARK
from jaxmpi._jax.operations.sharded import dataflow, stablehlo
from jaxmpi._jax.operations.sharded.loops import idle_turns
from jaxmpi._jax.operations.sharded.loops.simplifier import Simplifier
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value
from jaxmpi._jax.programs import OnShards


def mark(module: ir.Module) -> OnShards | None:
    """Takes StableHLO, and gives an edited copy if it has such loops."""
    with module.context, ir.Location.unknown():
        if not any(map(_asks_any, mlir.operations(module, dataflow.LOOP))):
            return None
        stablehlo.inline_calls(copy := mlir.copy_of(module))
        # Inner loops come first, and all are proved before one is edited.
        steps = stablehlo.operations_of(mlir.symbols_of(copy)["main"])[::-1]
        proofs = [(each, idle_turns.prove(each)) for each in steps if each.name == dataflow.LOOP]
        for loop, proof in proofs:
            if proof:
                with loop.location:
                    _mark(loop, proof)
        copy.operation.verify()
    return OnShards(copy, 0) if any(proof for _, proof in proofs) else None


def _asks_any(loop: ir.Operation) -> bool:
    """A quick look, as counted loops are many. A call may hide the `any`."""
    steps = [each.operation for each in loop.regions[0].blocks[0].operations]
    return any(each.name in ("stablehlo.reduce", "func.call") for each in steps)


def _mark(loop: ir.Operation, proof: idle_turns.Proof) -> None:
    _end_test_with(proof.any_unfinished, loop)
    if proof.falling:
        loop = _hoist_falling_flags(loop, proof.falling)
    mlir.set_frontend_attribute(loop, MARK, "true")


def _end_test_with(reduction: ir.Operation, loop: ir.Operation) -> None:
    """`any(unfinished) and count < most` becomes `any(unfinished & (count < most))`."""
    end = _last_step(loop.regions[0])
    rest = end.operands[0]
    is_all = Simplifier({reduction.result: True}).simplified(rest) is True
    with ir.InsertionPoint(end):
        last = reduction.operation.clone()
    with ir.InsertionPoint(reduction):
        reduction.result.replace_all_uses_with(_true())
    end.operands[0] = last.result
    if not is_all:
        _test_also(loop, rest)


def _test_also(loop: ir.Operation, scalar: Value) -> None:
    reduction = mlir.maker_of_result(mlir.returned_by(loop.regions[0])[0])
    unfinished = reduction.operands[0]
    with ir.InsertionPoint(reduction):
        repeated = dialect.broadcast_in_dim(unfinished.type, scalar, ir.DenseI64ArrayAttr.get([]))
        reduction.operands[0] = dialect.and_(unfinished, repeated)


def _hoist_falling_flags(
    loop: ir.Operation, falling: list[tuple[ir.Operation, int]]
) -> ir.Operation:
    """The devices take their turns together until the last flag has fallen, and then go apart.

        while any(unfinished(y)):
            is_any_set, goes_on = any(flags), True
            while any(unfinished(y) & goes_on):
                y, flags = step(y, flags, is_any_set)
                goes_on = not is_any_set

    Returns the inner loop. A device may skip its single turn there, as that would be idle.
    """
    needed = _needed_places(loop)
    with ir.InsertionPoint(loop):
        outer = loop.clone().operation
    # The devices' counts differ in the end, so XLA must not take one out of the reduction.
    mlir.add_barrier(mlir.maker_of_result(mlir.returned_by(outer.regions[0])[0]), 0)
    body = outer.regions[1].blocks[0]
    for step in list(body.operations)[::-1]:
        step.erase()
    with ir.InsertionPoint(body):
        are_set = [_hoist(reduction, body.arguments[at]) for reduction, at in falling]
        have_fallen = dialect.not_(functools.reduce(dialect.or_, are_set))
        state = [*body.arguments, _true()]
        inner = dialect.WhileOp([each.type for each in state], state).operation
        # XLA drops a part that nothing needs only if it does not pass through both loops.
        parts = enumerate(body.arguments)
        dialect.ReturnOp([inner.results[at] if at in needed else old for at, old in parts])
    for old, new in zip(loop.regions, inner.regions, strict=True):
        old.blocks[0].append_to(new)
        new.blocks[0].add_argument(have_fallen.type, loop.location)
    _test_also(inner, inner.regions[0].blocks[0].arguments[len(state) - 1])
    end = _last_step(inner.regions[1])
    with ir.InsertionPoint(end):
        dialect.ReturnOp([*end.operands, have_fallen])
    end.erase()
    mlir.replace(loop, outer.results)
    return inner


def _needed_places(loop: ir.Operation) -> set[int]:
    """Gives the places in its state on which its test or a result that is read depends."""
    inside = {loop, *stablehlo.operations_of(loop)}
    read = [*(each for each in loop.results for _ in each.uses), *dataflow.conditions_of(loop)]
    sources = dataflow.ancestors_of(read, lambda each: dataflow.origin_of(each)[0] in inside)
    return {at for maker, at in map(dataflow.origin_of, sources) if maker == loop}


def _hoist(reduction: ir.Operation, flags: Value) -> Value:
    """Moves the reduction to the insertion point, where it reduces these flags."""
    hoisted = reduction.clone().operation
    hoisted.operands[0] = flags
    with ir.InsertionPoint(hoisted):
        hoisted.operands[1] = dialect.not_(_true())
    mlir.replace(reduction, hoisted.results)
    return hoisted.result


def _true() -> Value:
    return mlir.constant(ir.RankedTensorType.get([], ir.IntegerType.get_signless(1)), 1)


def _last_step(region: ir.Region) -> ir.Operation:
    steps = region.blocks[0].operations
    return steps[len(steps) - 1].operation
