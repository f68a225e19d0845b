"""Recognises instructions that only copy runs of memory."""

import math
from typing import NamedTuple

from jaxmpi.hlo.graph import Instruction
from jaxmpi.hlo.shape import TUPLE, Shape


class Run(NamedTuple):
    """Elements of `source`, counted as they lie in memory."""

    source: Instruction
    start: int
    stop: int


def whole(source: Instruction) -> Run:
    return Run(source, 0, source.shape.count)


def copied_by(*instructions: Instruction) -> list[Run] | None:
    """The runs of their operands that their results consist of, one after the other."""
    return _joined([_runs(each) for each in instructions])


def original_of(instruction: Instruction) -> Instruction | None:
    """The operand of which it is a whole copy, in whatever shape."""
    runs = copied_by(instruction)
    return runs[0].source if runs and runs == [whole(runs[0].source)] else None


def only_reads(user: Instruction, operand: Instruction) -> bool:
    """Whether `user` is sure neither to update the operand's buffer nor to pass it on."""
    if user.opcode == "bitcast":
        return not user.is_root and all(only_reads(each, user) for each in user.users)
    if body := user.loop_body:
        parameters = [body.parameters[position] for position in user.positions_of(operand)]
        return all(only_reads(inner, each) for each in parameters for inner in each.users)
    if user.parent.fusion is None:
        return user.opcode in ("dot", "convolution", "copy")
    if user.opcode == "dynamic-update-slice":
        return user.operands[0] is not operand
    return user.opcode not in ("scatter", "tuple", "fusion")


def _runs(instruction: Instruction) -> list[Run] | None:
    shape, operands = instruction.shape, instruction.operands
    if body := instruction.loop_body:
        return _runs(body.root) if body.root.shape == shape else None
    if argument := instruction.argument:
        return [whole(argument)] if argument.shape == shape else None
    if instruction.opcode not in ("bitcast", "concatenate", "convert", "copy", "slice"):
        return None
    shapes = [shape, *(each.shape for each in operands)]
    if not all(each.plain and each.count and each.type == shape.type != TUPLE for each in shapes):
        return None

    inside = instruction.parent.fusion is not None
    runs = _joined([_runs(each) if inside else [whole(each)] for each in operands])
    if runs is None or instruction.opcode == "bitcast":
        return runs
    if instruction.opcode == "slice":
        start = _start_of_slice(operands[0].shape, instruction.slices, shape)
        return None if start is None else _cut(runs, start, start + shape.count)
    if instruction.opcode == "concatenate" and shape.order[:1] != instruction.axes:
        return None
    in_one_order = all(
        each.order == [axis for axis in shape.order if each.dimensions[axis] != 1]
        for each in shapes
    )
    return runs if in_one_order else None


def _start_of_slice(source: Shape, slices: list[range], result: Shape) -> int | None:
    """None unless it is one run, which has elements as far apart in the source as in the result."""
    if any(slices[axis].step != 1 for axis in result.order):
        return None
    if any(_stride(source, axis) != _stride(result, axis) for axis in result.order):
        return None
    return sum(each.start * _stride(source, axis) for axis, each in enumerate(slices))


def _stride(shape: Shape, axis: int) -> int:
    faster = shape.major_to_minor[shape.major_to_minor.index(axis) + 1 :]
    return math.prod(shape.dimensions[each] for each in faster)


def _cut(runs: list[Run], start: int, stop: int) -> list[Run]:
    kept, at = [], 0
    for run in runs:
        size = run.stop - run.start
        first, last = max(start - at, 0), min(stop - at, size)
        if first < last:
            kept.append(Run(run.source, run.start + first, run.start + last))
        at += size
    return kept


def _joined(parts: list[list[Run] | None]) -> list[Run] | None:
    runs: list[Run] = []
    for part in parts:
        if part is None:
            return None
        for run in part:
            if runs and runs[-1].source is run.source and runs[-1].stop == run.start:
                run = run._replace(start=runs.pop().start)
            runs.append(run)
    return runs
