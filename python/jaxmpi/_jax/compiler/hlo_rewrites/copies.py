"""Drops the conversions around a narrowed collective that have become mere copies.

    before:  y = bfloat16(all_reduce(bfloat16(x)))  # `x` is bfloat16 already.
    after:   y = bitcast(all_reduce(bitcast(x)))    # A bitcast shares its operand's buffer.

XLA lets an instruction overwrite a buffer only if all readers of its old value are sure to come
first, through data or a control dependency. It will not look again, so both edits keep that so.
"""

from jaxmpi._jax.compiler.hlo.graph import Instruction


def drop_around(collective: Instruction) -> None:
    for operand in collective.operands:
        _read_original(operand)
    if not collective.shape.parts:
        return _write_instead_of_copy(collective, collective)
    for part in range(len(collective.shape.parts)):
        if len(holders := collective.holders(part)) == 1 and not holders[0].is_ordered:
            _write_instead_of_copy(holders[0], collective)


def _read_original(copy: Instruction) -> None:
    """Whatever waited for a copy with one user also waits for that user."""
    while copy.only_user and not copy.is_ordered and (original := _original_of(copy)):
        copy.become("bitcast", [original])
        copy = original


def _write_instead_of_copy(result: Instruction, collective: Instruction) -> None:
    """Whatever came before the copy came before the collective, or is the collective itself."""
    while copy := result.only_user:
        if copy.is_ordered or _original_of(copy) is not result:
            return
        if copy.opcode != "bitcast" and _may_overwrite_input(copy, collective):
            return
        copy.become("bitcast", [result])
        result = copy


def _original_of(instruction: Instruction) -> Instruction | None:
    """The operand whose bytes it has, in whatever shape."""
    if body := instruction.fused:
        inner = body.root
        while _keeps_bytes(inner):
            inner = inner.operands[0]
        return inner.argument
    return instruction.operands[0] if _keeps_bytes(instruction) else None


def _keeps_bytes(instruction: Instruction) -> bool:
    if instruction.opcode not in ("bitcast", "convert"):
        return False
    before, after = instruction.operands[0].shape, instruction.shape
    in_order = instruction.opcode == "bitcast" or before.order == after.order
    return in_order and before.plain and after.plain and before.type == after.type


def _may_overwrite_input(copy: Instruction, collective: Instruction) -> bool:
    if collective.opcode == "all-reduce" and len(collective.operands) == 1:
        return False  # It works in place.
    if not collective.parent.may_overwrite_inputs:
        return False
    if all(operand.shape.count != copy.shape.count for operand in collective.operands):
        return False  # Only arrays of one size can be one buffer.
    return not is_only_read(copy)


def is_only_read(array: Instruction) -> bool:
    """Whether its buffer is sure to be neither updated nor passed on."""
    return not array.is_root and all(_only_reads(user, array) for user in array.users)


def _only_reads(user: Instruction, array: Instruction) -> bool:
    if user.opcode == "bitcast":
        return is_only_read(user)
    if body := user.fused:
        return all(is_only_read(body.parameters[each]) for each in user.positions_of(array))
    if user.parent.fusion is None:
        return user.opcode in ("convolution", "copy", "dot")
    if user.opcode == "dynamic-update-slice":
        return user.operands[0] is not array
    return user.opcode not in ("fusion", "scatter", "tuple")
