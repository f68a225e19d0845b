"""Puts a program's steps in an order that holds less memory at a time.

    before:  a = ...; b = ...; x = f(a); y = f(b); g(x, y)
    after:   a = ...; x = f(a); b = ...; y = f(b); g(x, y)  # `a` is freed before `b` is made.

XLA orders them breadth first, so that many threads have work. A device with few threads gains
little by that, and its arrays have left the cache by the time they are read. Here the order is
depth first. Collectives keep their order among themselves, so ranks that differ in this agree.
"""

import itertools
from collections.abc import Container, Sequence

from jaxmpi._jax.compiler.hlo.graph import (
    COLLECTIVES,
    CONTROL_FLOW,
    EFFECTS,
    VIEWS,
    Instruction,
    Module,
)

MOST_THREADS = 2  # Of a device.
# XLA shares a large one of these among the threads. Others gain from running side by side.
_PARALLEL = ("concatenate", "convolution", "copy", "dot", "fusion", *VIEWS, *COLLECTIVES)
_LEAST_SAVED = 1 << 18  # In bytes. Less than that makes no difference to a core's cache.


def reorder(module: Module, overlapped: Container[Instruction]) -> None:
    """A computation with an overlapped step stays as it is, as XLA's order starts those early."""
    for computation in dict.fromkeys(each.parent for each in module.steps):
        steps = computation.instructions
        are_parallel = all(
            e.opcode in _PARALLEL or e.shape.total_bytes < _LEAST_SAVED for e in steps
        )
        if are_parallel and not any(each in overlapped for each in steps):
            ours = _depth_first(steps)
            if _peak_bytes(ours) + _LEAST_SAVED <= _peak_bytes(steps):
                computation.instructions = ours
    module.forget_order()


def _depth_first(steps: Sequence[Instruction]) -> list[Instruction]:
    places = {each: place for place, each in enumerate(steps)}
    by_id = {each.id: each for each in steps}
    goals = [*filter(_keeps_its_order, steps), *(each for each in steps if not each.users)]
    done: dict[Instruction, None] = {}
    waiting = goals[::-1]
    while waiting:
        step = waiting[-1]
        needed = *step.operands, *(by_id[each] for each in step.message.control_ids)
        # The one that XLA puts last has the longest way behind it, and so is computed first.
        if missing := sorted({e for e in needed if e not in done}, key=places.__getitem__):
            waiting += missing
        else:
            done[waiting.pop()] = None
    return list(done)


def _keeps_its_order(step: Instruction) -> bool:
    has_effect = step.message.has_side_effect or step.opcode.startswith(EFFECTS)
    return has_effect or step.opcode in (*COLLECTIVES, *CONTROL_FLOW, "parameter")


def _peak_bytes(steps: Sequence[Instruction]) -> int:
    """Estimates it, supposing that no step works in place."""
    last_use: dict[Instruction, int] = {}
    changes = [0] * (len(steps) + 2)
    for place, step in reversed(list(enumerate(steps))):
        end = len(steps) if step.is_root else last_use.get(step, place)
        for each in step.operands:
            last_use[each] = max(last_use.get(each, 0), end if step.opcode in VIEWS else place)
        if step.opcode not in VIEWS:
            changes[place] += step.shape.total_bytes
            changes[end + 1] -= step.shape.total_bytes
    return max(itertools.accumulate(changes))
