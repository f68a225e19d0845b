"""Lets each device leave a vmapped while_loop once its own elements have finished.

    jax.vmap(lambda y: lax.while_loop(unfinished, step, y))

JAX turns that into the loop below, in which `any` is an all-reduce in every turn:

    while any(unfinished(y)):
        y = where(unfinished(y), step(y), y)

A turn changes nothing on a device whose elements have all finished, so no value can tell whether
that device takes it. `mark` finds such loops before XLA compiles them, while their form is plain.
Only after XLA has partitioned them is it known whether a turn needs other devices for anything
else. If it does not, `drop_all_reduces` removes the all-reduce.
"""

import functools
from collections.abc import Iterator
from typing import Any

from jaxmpi._jax.compiler import proto
from jaxmpi._jax.compiler.graph import COLLECTIVES, CONTROL_FLOW, Instruction, Module
from jaxmpi._jax.private import mlir

_MARK = "jaxmpi_keeps_finished_elements"


def mark(module: Any) -> Any:
    """Takes StableHLO, and gives a copy if it has such loops."""
    if not any(map(_keeps_finished_elements, mlir.operations(module, "stablehlo.while"))):
        return module
    copy = mlir.copy_of(module)
    for loop in filter(_keeps_finished_elements, mlir.operations(copy, "stablehlo.while")):
        mlir.set_frontend_attribute(loop, _MARK, "true")
    return copy


def _keeps_finished_elements(loop: Any) -> bool:
    """A value that all elements share, such as a count of turns, would tell."""
    test, body = (region.blocks[0] for region in loop.regions)
    reduction = mlir.made_by(mlir.returned_by(loop.regions[0])[0], "stablehlo.reduce")
    if not (reduction and _is_any(reduction)):
        return False
    arguments = dict(zip(test.arguments, body.arguments, strict=True))

    @functools.cache
    def are_equal(in_test: Any, in_body: Any) -> bool:
        if in_test in arguments or in_test == in_body:
            return bool(arguments.get(in_test, in_test) == in_body)
        return _is_same_step(in_test, in_body) and all(
            map(are_equal, in_test.owner.operands, in_body.owner.operands)
        )

    def is_kept(old: Any, new: Any) -> bool:
        if not (select := mlir.made_by(new, "stablehlo.select")):
            return False
        repeated = mlir.made_by(select.operands[0], "stablehlo.broadcast_in_dim")
        unfinished = (repeated or select).operands[0]
        return select.operands[2] == old and are_equal(reduction.operands[0], unfinished)

    pairs = zip(body.arguments, mlir.returned_by(loop.regions[1]), strict=True)
    try:
        return all(new == old or is_kept(old, new) for old, new in pairs)
    except RecursionError:  # A test of hundreds of steps is not worth comparing.
        return False


def _is_any(reduction: Any) -> bool:
    steps = [each.name for each in reduction.regions[0].blocks[0].operations]
    return steps == ["stablehlo.or", "stablehlo.return"]


def _is_same_step(first: Any, second: Any) -> bool:
    """Whether both are the same result of equal operations, whatever the operands are."""
    makers = first.owner, second.owner
    if not all(hasattr(each, "results") for each in makers):
        return False
    places = (list(each.owner.results).index(each) for each in (first, second))
    return len(set(places)) == 1 and mlir.are_alike(*makers)


def drop_all_reduces(module: Module) -> None:
    """Inner loops come first, as theirs are in the way of the outer ones."""
    loops = [e for e in module.steps if e.opcode == "while" and proto.attribute(e.message, _MARK)]
    for loop in reversed(loops):
        _, test = loop.called
        # On a mesh of several axes, XLA may reduce along one after another.
        reductions, last = [], test.root
        while last.opcode == "all-reduce" and not last.shape.parts:
            reductions.append(last)
            (last,) = last.operands
        if all(each in reductions for each in _steps_of(loop) if _needs_every_turn(each)):
            for each in reductions:
                each.become("bitcast", each.operands)  # Unlike a copy, that is no step to run.


def _steps_of(control: Instruction) -> Iterator[Instruction]:
    for computation in control.called:
        for each in computation.instructions:
            yield each
            if each.opcode in CONTROL_FLOW:
                yield from _steps_of(each)


def _needs_every_turn(step: Instruction) -> bool:
    """Whether it communicates or has an effect. Any foreign call but LAPACK's may."""
    if step.opcode == "custom-call":
        return not step.message.target.startswith("lapack_")
    effects = ("rng", "send", "recv", "infeed", "outfeed")
    return step.opcode in COLLECTIVES or step.opcode.startswith(effects)
