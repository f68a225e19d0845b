"""Finds the gradients that can travel while later ones are computed.

XLA merges a program's all-reduces into one, which starts when the last gradient is there. The
program stays as it is: the native code sums a large array, in its own buffer, as soon as the
product that makes it is done.
"""

import collections
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxmpi._jax.hlo import outline
from jaxmpi._jax.hlo.graph import COLLECTIVES
from jaxmpi._jax.hlo.outline import Collective, Step

_LONGEST_NAME = 22  # That the native code can read.
_CALLERS = ("call", "conditional", "while")


class Plan(NamedTuple):
    all_reduce: str = ""
    # In the order in which they are computed: the operation, and the place of its array.
    products: Sequence[tuple[str, int]] = ()


def plan(text: str, collectives: Sequence[Collective], least_bytes: int) -> Plan:
    # A callback that fails ends the run, and frees buffers that might still be travelling.
    if not any(each.follows for each in collectives) or " custom-call(" in text:
        return Plan()
    steps = outline.steps_of_entry(text)
    is_nested = sum(text.count(f" {kind}(") for kind in COLLECTIVES) > sum(
        step.opcode in COLLECTIVES for step in steps
    )
    uses = collections.Counter(name for step in steps for name in step.operands)
    best, previous = Plan(), list[str]()
    for place, step in enumerate(steps):
        if (
            step.opcode == "all-reduce"
            and len(step.operands) > 1
            and len(step.name) <= _LONGEST_NAME
        ):
            free = steps[:place]
            for name in previous:
                later = _needing(name, steps)
                free = [each for each in free if each.name in later]
            products = [
                (each.name, step.operands.index(each.name))
                for each in free
                if each.name in step.operands
                and uses[each.name] == 1
                and _is_large_product(each, least_bytes)
            ]
            if len(products) > max(1, len(best.products)):
                best = Plan(step.name, products)
        # All ranks must make their calls in one order, so these must be over when a product runs.
        if step.opcode in COLLECTIVES:
            previous = [step.name]
        elif is_nested and step.opcode in _CALLERS:
            previous.append(step.name)
    return best


def _needing(name: str, steps: Sequence[Step]) -> set[str]:
    names = {name}
    for step in steps:
        if not names.isdisjoint(step.operands):
            names.add(step.name)
    return names


def _is_large_product(step: Step, least_bytes: int) -> bool:
    is_product = step.opcode in ("convolution", "dot") or (
        step.opcode == "fusion" and '"__ynn_fusion"' in step.attributes
    )
    array = re.match(r"[a-z]+(\d+)\[(.*?)\]", step.shape)
    if not (is_product and array) or len(step.name) > _LONGEST_NAME:
        return False
    return math.prod(outline.numbers(array[2])) * int(array[1]) // 8 >= least_bytes
