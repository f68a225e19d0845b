"""Finds the gradients that can travel while later ones are computed.

XLA merges a program's all-reduces into one, which comes when the last gradient is there. A large
one starts as soon as the product that makes it is done, and that all-reduce then waits for it.
"""

from typing import NamedTuple

from jaxmpi._jax.compiler.graph import COLLECTIVES, CONTROL_FLOW, Instruction, Module


class Start(NamedTuple):
    all_reduce: Instruction
    position: int  # Of the array among its operands.


def plan(module: Module, least_bytes: int) -> dict[Instruction, list[Start]]:
    """By the instruction after which they come."""
    # A callback that fails ends the run, and frees buffers that might still be travelling.
    if any(each.opcode == "custom-call" for each in module.steps):
        return {}
    starts: dict[Instruction, list[Start]] = {}
    places = {each: place for place, each in enumerate(module.steps)}
    # All ranks must make their calls in one order, so none may come between a start and its wait.
    previous = module.steps[0]
    for step in module.steps:
        products = [each for each in step.operands if _is_large_product(each, least_bytes)]
        if step.opcode == "all-reduce" and len(products) > 1:
            for product in sorted(products, key=places.__getitem__):
                after = max(product, previous, key=places.__getitem__)
                starts.setdefault(after, []).append(Start(step, step.operands.index(product)))
        if step.opcode in COLLECTIVES or step.opcode in CONTROL_FLOW:
            previous = step
    return starts


def _is_large_product(array: Instruction, least_bytes: int) -> bool:
    """One that may be summed where it lies. A custom fusion is a library's product."""
    is_product = array.opcode in ("convolution", "dot") or (
        array.opcode == "fusion" and array.message.fusion_kind == "kCustom"
    )
    return is_product and array.only_user is not None and array.shape.bytes >= least_bytes
