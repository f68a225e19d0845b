"""Removes the all-reduce from the test of each loop that the devices can run apart.

    before:  while all_reduce(any(unfinished(y))): y = step(y)
    after:   while any(unfinished(y)): y = step(y)

`operations/sharded/loops/` has marked the loops in which a finished device's turns change nothing.
"""

from collections.abc import Iterator

from jaxmpi._jax.compiler.hlo import proto
from jaxmpi._jax.compiler.hlo.graph import (
    COLLECTIVES,
    CONTROL_FLOW,
    EFFECTS,
    VIEWS,
    Instruction,
    Module,
)

MARK = "jaxmpi_keeps_finished_elements"

# XLA compiles a loop that touches fewer bytes in a turn into one kernel, unless it has one of these
# steps or a collective. Both facts are from its small_while_loop_hoisting_pass.cc.
_SMALL_LOOP_BYTES = 1024
_NOT_IN_KERNELS = ("custom-call", "fft", "partition-id", "replica-id", "scatter", "sort")


def drop_all_reduces(module: Module) -> None:
    """Inner loops come first, as theirs are in the way of the outer ones."""
    loops = [e for e in module.steps if e.opcode == "while" and proto.attribute(e.message, MARK)]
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
            if reductions and _is_small(loop):
                call = module.outline(loop)
                call.message.attributes.entries.add(key="xla_cpu_small_call", value="true")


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
    return step.opcode in COLLECTIVES or step.opcode.startswith(EFFECTS)


def _is_small(loop: Instruction) -> bool:
    """XLA asked this before our pass, when the all-reduce was still in the way."""
    steps = [each for each in _steps_of(loop) if each.opcode not in (*VIEWS, *CONTROL_FLOW)]
    touched = sum(array.shape.total_bytes for each in steps for array in (each, *each.operands))
    return touched < _SMALL_LOOP_BYTES and all(map(_fits_in_kernel, steps))


def _fits_in_kernel(step: Instruction) -> bool:
    inside = (each for called in step.called for each in called.instructions)
    is_plain = step.opcode not in _NOT_IN_KERNELS and step.message.fusion_kind != "kCustom"
    return is_plain and all(map(_fits_in_kernel, inside))
