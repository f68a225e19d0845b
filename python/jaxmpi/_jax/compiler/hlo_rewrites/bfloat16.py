"""Lets bfloat16 travel as it is, in half the bytes.

    before:  y = bfloat16(all_reduce(float32(x)))
    after:   y = bfloat16(all_reduce(bfloat16(x)))  # `copies.py` then drops both conversions.

XLA widens bfloat16 to float32 before a collective and rounds it afterwards. Our kernels do both in
registers, so whatever only moves the values between the two conversions can stay narrow. Only types
change here, and only of temporaries that nothing updates in place.
"""

from collections import defaultdict
from typing import NamedTuple

from jaxmpi._jax.compiler.hlo.graph import COLLECTIVES, REDUCTIONS, Instruction
from jaxmpi._jax.compiler.hlo.shape import BF16, F32

_MOVES = ("bitcast", "concatenate", "copy", "dynamic-slice", "slice", "transpose")


class _Array(NamedTuple):
    instruction: Instruction
    part: int | None = None  # Of a collective's tuple.


def narrow(collectives: list[Instruction]) -> list[Instruction]:
    """Returns those that it changed."""
    parts: dict[Instruction, set[int | None]] = defaultdict(set)
    for collective in collectives:
        # All blocks of an all-to-all are in one region.
        for position in range(1 if collective.opcode == "all-to-all" else len(collective.operands)):
            region = _region(_result(collective, position))
            for instruction, part in region if _allows_its_reductions(region) else ():
                parts[instruction].add(part)
    for instruction, narrowed in parts.items():
        shape = instruction.edit_shape()
        for part in narrowed:
            (shape if part is None else shape.parts[part]).type = BF16
    return [collective for collective in collectives if collective in parts]


def _result(collective: Instruction, position: int) -> _Array:
    return _Array(collective, position if collective.shape.parts else None)


def _allows_its_reductions(region: list[_Array]) -> bool:
    """Between two there would be a rounding that the program does not have."""
    return sum(each.opcode in REDUCTIONS for each, _ in region) <= 1


def _region(start: _Array) -> list[_Array]:
    """All arrays that share values with `start`; none, unless they all can be narrow."""
    found, seen = [start], {start}
    for array in found:
        shape = array.instruction.shape
        type = (shape if array.part is None else shape.parts[array.part]).type
        if type != F32 or not shape.plain:
            return []
        sources, targets = _sources(*array), _targets(*array)
        if sources is None or targets is None:
            return []
        found += [each for each in dict.fromkeys(sources + targets) if each not in seen]
        seen.update(sources + targets)
    return found


def _sources(instruction: Instruction, part: int | None) -> list[_Array] | None:
    opcode, operands = instruction.opcode, instruction.operands
    if opcode == "convert":
        return [] if operands[0].shape.type == BF16 else None
    if opcode in COLLECTIVES:
        if len(operands) != max(1, len(instruction.shape.parts)):
            return None
        sources = [_Array(operands[part or 0])]
        if opcode == "all-to-all":
            sources.append(_result(instruction, ((part or 0) + 1) % len(operands)))
        return sources
    if opcode == "get-tuple-element" and operands[0].opcode in COLLECTIVES:
        return [_Array(operands[0], instruction.tuple_index)]
    if opcode in _MOVES:
        return list(map(_Array, operands if opcode == "concatenate" else operands[:1]))
    if body := instruction.fused:
        return [_Array(body.root)]
    return [_Array(instruction.argument)] if instruction.argument else None


def _targets(instruction: Instruction, part: int | None) -> list[_Array] | None:
    targets, users = [], instruction.users
    if instruction.is_root:
        if instruction.parent.fusion is None:
            return None
        targets.append(_Array(instruction.parent.fusion))
    if part is not None:
        return None if instruction.is_used_whole else list(map(_Array, instruction.holders(part)))
    for user in users:
        if user.opcode in _MOVES:
            targets.append(_Array(user))
        elif user.opcode in COLLECTIVES:
            targets += [_result(user, position) for position in user.positions_of(instruction)]
        elif body := user.fused:
            targets += [_Array(body.parameters[each]) for each in user.positions_of(instruction)]
        elif user.opcode != "convert" or user.shape.type != BF16:
            return None
    return targets
