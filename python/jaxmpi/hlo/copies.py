"""Drops the whole copies that the other edits leave before and after a collective.

XLA lets an instruction overwrite a buffer only if all readers of its old value are sure to come
first, through data or a control dependency. Both edits keep that so.
"""

from jaxmpi.hlo import contents
from jaxmpi.hlo.graph import Instruction


def drop_around(collective: Instruction) -> None:
    for operand in collective.operands:
        _read_original(operand)
    if not collective.shape.parts:
        _write_in_place_of_copy(collective, collective)
        return
    indices = [user.tuple_index for user in collective.users]
    if all(user.opcode == "get-tuple-element" for user in collective.users):
        for element in collective.users:
            if indices.count(element.tuple_index) == 1 and not element.is_ordered:
                _write_in_place_of_copy(element, collective)


def has_one_reader(instruction: Instruction) -> bool:
    """If so, whatever waits for it also waits for that reader."""
    return _has_one_user(instruction) and not instruction.is_ordered


def _read_original(operand: Instruction) -> None:
    while has_one_reader(operand) and (original := contents.original_of(operand)):
        # A copy of XLA's own may stand between two lives of one buffer.
        if operand.opcode == "copy":
            return
        operand.become("bitcast", original)
        operand = original


def _write_in_place_of_copy(result: Instruction, collective: Instruction) -> None:
    """What came before the copy came before the collective, or is the collective itself."""
    while _has_one_user(result):
        copy = result.users[0]
        if copy.is_ordered or contents.original_of(copy) is not result:
            return
        if copy.opcode != "bitcast" and _may_overwrite_input(copy, collective):
            return
        copy.become("bitcast", result)
        result = copy


def _has_one_user(instruction: Instruction) -> bool:
    return len(set(instruction.users)) == 1 and not instruction.is_root


def _may_overwrite_input(copy: Instruction, collective: Instruction) -> bool:
    if collective.opcode == "all-reduce" and len(collective.operands) == 1:
        return False  # It works in place.
    if collective.parent.module.writes_fresh_results(collective.parent):
        return False
    if all(operand.shape.count != copy.shape.count for operand in collective.operands):
        return False
    return copy.is_root or not all(contents.only_reads(user, copy) for user in copy.users)
