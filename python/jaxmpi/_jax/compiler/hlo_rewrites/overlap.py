"""Finds the collectives that can travel while the program computes. `calls.py` makes the edits.

A large collective only starts at its place, and is awaited where its result is needed:

    before:  y = all_gather(x)           after:  y = jaxmpi_start(x)
             z = a @ b                           z = a @ b
             f(y, z)                             jaxmpi_wait(y)
                                                 f(y, z)

An all-reduce of several large products starts each sum as soon as its product is done:

    before:  g = a @ b                   after:  g = jaxmpi_start_early(a @ b)
             h = c @ d                           h = jaxmpi_start_early(c @ d)
             all_reduce(g, h)                    jaxmpi_collective(g, h)  # It waits for both.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jaxmpi._jax.compiler.hlo.graph import (
    BROADCAST,
    COLLECTIVES,
    CONTROL_FLOW,
    RAGGED,
    SCALAPACK,
    Instruction,
    Module,
)

_WORK = ("convolution", "custom-call", "dot", "fft", "fusion")
_MOST_FOR_LAPACK = 1 << 28  # Elements. XLA refuses a matrix whose workspace 32 bits cannot count.


class Early(NamedTuple):
    all_reduce: Instruction
    position: int  # Of the array among its operands.


class Wait(NamedTuple):
    collective: Instruction
    work: Instruction  # The last that it overlaps with.


class Plan(NamedTuple):
    early: dict[Instruction, list[Early]]  # By the step after which they start.
    waits: dict[Instruction, list[Wait]]  # By the step before which they come.


def plan(module: Module, least_bytes: int | None) -> Plan:
    # A call that fails ends the run, and frees buffers that might still be travelling.
    if not least_bytes or any(map(_may_fail, module.steps)):
        return Plan({}, {})
    return Plan(_early_sums(module, least_bytes), _waits(module.steps, least_bytes))


def _may_fail(step: Instruction) -> bool:
    """A callback or a foreign function may. Our own calls end the job instead."""
    target = step.message.target
    if target.startswith("lapack_"):
        return any(each.shape.count > _MOST_FOR_LAPACK for each in step.operands)
    return step.opcode == "custom-call" and not target.startswith("jaxmpi_")


def _waits(steps: Sequence[Instruction], least_bytes: int) -> dict[Instruction, list[Wait]]:
    """A large collective only starts at its place, if work comes before its result is needed."""
    waits: dict[Instruction, list[Wait]] = {}
    open: dict[Instruction, Instruction | None] = {}  # With the work before each.
    work = None
    for step in steps:
        # What must follow a collective, but does not use its result, has a control dependency.
        if step.is_ordered or step.is_root or _may_communicate(step):
            due = list(open)
        else:
            due = [_before_bitcasts(each) for each in step.operands if step.opcode != "bitcast"]
        for collective in due:
            if open.pop(collective, work) is not work and work:
                waits.setdefault(step, []).append(Wait(collective, work))
        arrays = [step, *step.operands]
        is_large = any(each.shape.bytes >= least_bytes for each in arrays)
        if is_large and step.opcode in _WORK and not step.shape.parts:
            work = step
        is_single = len(step.operands) == 1 and not (step.shape.parts or step.is_root)
        if is_large and is_single and step.opcode in set(COLLECTIVES) - {BROADCAST, RAGGED}:
            open[step] = work
        if step.parent.instructions[-1] is step:
            open.clear()
    return waits


def _may_communicate(step: Instruction) -> bool:
    """Says whether a step that is no collective itself may wait for other devices."""
    return step.opcode in CONTROL_FLOW or step.message.target == SCALAPACK


def _before_bitcasts(array: Instruction) -> Instruction:
    return _before_bitcasts(array.operands[0]) if array.opcode == "bitcast" else array


def _early_sums(module: Module, least_bytes: int) -> dict[Instruction, list[Early]]:
    """XLA merges a program's all-reduces into one, which comes when the last gradient is there.

    A large one starts as soon as the product that makes it is done.
    """
    starts: dict[Instruction, list[Early]] = {}
    places = {each: place for place, each in enumerate(module.steps)}
    # All ranks must make their calls in one order, so none may come between a start and its wait.
    previous = module.steps[0]
    for step in module.steps:
        products = [each for each in step.operands if _is_large_product(each, least_bytes)]
        if step.opcode == "all-reduce" and len(products) > 1:
            for product in sorted(products, key=places.__getitem__):
                after = max(product, previous, key=places.__getitem__)
                starts.setdefault(after, []).append(Early(step, step.operands.index(product)))
        if step.opcode in COLLECTIVES or _may_communicate(step):
            previous = step
    return starts


def _is_large_product(array: Instruction, least_bytes: int) -> bool:
    """One that may be summed where it lies. A custom fusion is a library's product."""
    is_product = array.opcode in ("convolution", "dot") or (
        array.opcode == "fusion" and array.message.fusion_kind == "kCustom"
    )
    return is_product and array.only_user is not None and array.shape.bytes >= least_bytes
