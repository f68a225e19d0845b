"""Finds the all-reduces of which each device reads only its own block.

    before:  total = all_reduce(gradient)
             own = total[device * n : device * n + n]

    after:   total = all_reduce(gradient, only_own_block=True)  # The other blocks are not summed.
             own = total[device * n : device * n + n]

XLA sums all of the gradient of a sharded weight on every device, and then slices it. `calls.py`
notes that in the call, which is a reduce-scatter into that block if all ranks have found the same.
"""

import operator

import numpy as np
from numpy.typing import NDArray

from jaxmpi._jax.compiler.hlo import proto
from jaxmpi._jax.compiler.hlo.graph import Instruction, Module
from jaxmpi._jax.compiler.hlo.groups import Groupings

Values = NDArray[np.int64]  # A row for each device, and in it the elements of an array.

_LEAST_ELEMENTS = 1 << 14  # A shorter sum is over before the bytes count.
_WIDE_INTEGERS = (4, 5, 8, 9)  # XLA's S32, S64, U32 and U64.
_ARITHMETIC = {
    "add": operator.add,
    "multiply": operator.mul,
    "subtract": operator.sub,
    "and": operator.and_,
    "divide": operator.floordiv,
    "remainder": operator.mod,
    "shift-right-logical": operator.rshift,
}
_COMPARISONS = {"LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge}
_MOVES = ("bitcast", "convert", "copy", "reshape")
_DEEPEST = 20  # XLA's own formulas for an offset are shorter.
_LIMIT = 1 << 31  # From zero up to here, all those types agree.


def scattered(module: Module, groupings: Groupings) -> list[tuple[Instruction, int]]:
    """Each all-reduce, with the position of the array."""
    found = []
    for step in module.steps:
        if step.opcode != "all-reduce" or (step.shape.parts and step.is_used_whole):
            continue
        large = [at for at, each in enumerate(step.operands) if each.shape.count >= _LEAST_ELEMENTS]
        groups = groupings[step].groups
        if not large or len(set(map(len, groups))) != 1:
            continue
        blocks, size = np.argsort(np.ravel(groups)) % len(groups[0]), len(groups[0])
        for at in large:
            if all(_reads_only(each, blocks, size) for each in step.holders(at)):
                found.append((step, at))
    return found


def _reads_only(array: Instruction, blocks: Values, count: int) -> bool:
    """Whether each device reads only that one of so many blocks."""
    shape = array.shape
    if array.is_root or not shape.plain or shape.dimensions[shape.order[0]] % count:
        return False
    axis = shape.order[0]
    rows = shape.dimensions[axis] // count
    for user in array.users:
        if body := user.fused:
            inner = [body.parameters[each] for each in user.positions_of(array)]
            fits = all(_reads_only(each, blocks, count) for each in inner)
        elif user.opcode == "convert" and user.shape.order == shape.order:
            fits = _reads_only(user, blocks, count)
        elif user.opcode == "dynamic-slice" and user.shape.dimensions[axis] == rows:
            starts = _evaluate(user.operands[1 + axis], len(blocks))
            fits = starts is not None and np.array_equal(starts[:, 0], blocks * rows)
        else:
            fits = False
        if not fits:
            return False
    return True


def _evaluate(instruction: Instruction, devices: int, depth: int = 0) -> Values | None:
    """Works out a small integer, or a list of them, that depends only on the device's number.

    Gives None for anything else.
    """
    shape = instruction.shape
    is_integer = shape.type in _WIDE_INTEGERS or instruction.opcode == "compare"
    if not is_integer or len(shape.order) > 1 or depth > _DEEPEST:
        return None
    if inner := instruction.argument or (instruction.fused and instruction.fused.root):
        return _evaluate(inner, devices, depth)
    if instruction.opcode == "partition-id":
        return np.arange(devices)[:, None]
    if instruction.opcode == "constant":
        literal = proto.parse("Literal", instruction.message.literal)
        numbers = [*literal.s32s, *literal.s64s, *literal.u32s, *literal.u64s]
        is_small = len(numbers) == shape.count > 0 and 0 <= min(numbers) <= max(numbers) < _LIMIT
        return np.broadcast_to(numbers, (devices, shape.count)) if is_small else None
    values = _apply(instruction, devices, depth)
    return values if values is not None and 0 <= values.min() <= values.max() < _LIMIT else None


def _apply(instruction: Instruction, devices: int, depth: int) -> Values | None:
    opcode, operands = instruction.opcode, []
    if opcode not in (*_ARITHMETIC, *_MOVES, "clamp", "compare", "dynamic-slice", "select"):
        return None
    for operand in instruction.operands:
        if (values := _evaluate(operand, devices, depth + 1)) is None:
            return None
        operands.append(values)
    if opcode in ("divide", "remainder") and not operands[1].all():
        return None
    if opcode in _ARITHMETIC:
        return np.asarray(_ARITHMETIC[opcode](*operands))
    if opcode == "compare":  # JAX counts a negative index from the end.
        compare = _COMPARISONS.get(instruction.message.comparison)
        return np.asarray(compare(*operands), np.int64) if compare else None
    if opcode == "clamp":
        return np.asarray(np.minimum(np.maximum(operands[0], operands[1]), operands[2]))
    if opcode == "select":
        return np.where(operands[0], operands[1], operands[2])
    if opcode in _MOVES:
        return operands[0] if operands[0].shape[1] == instruction.shape.count else None
    if len(operands) != 2 or instruction.shape.count != 1:
        return None
    table, index = operands
    return np.take_along_axis(table, np.minimum(index, table.shape[1] - 1), axis=1)
