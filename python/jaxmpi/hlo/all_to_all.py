"""XLA copies an array into one buffer for each peer, and copies what arrives into one again.

Where the blocks lie one after the other, the all-to-all can take and give the whole array.
"""

from jaxmpi.hlo import contents, copies
from jaxmpi.hlo.graph import Instruction
from jaxmpi.hlo.shape import array_of


def join_blocks(collective: Instruction) -> bool:
    if collective.opcode != "all-to-all" or (source := _source_of(collective)) is None:
        return False
    arrived = list(collective.users)
    if collective.is_root or not all(map(_is_plain_element, arrived)):
        return False
    in_order = [contents.whole(each) for each in sorted(arrived, key=lambda a: a.tuple_index)]
    complete = [run.source.tuple_index for run in in_order] == list(range(len(collective.operands)))
    users = list(dict.fromkeys(user for block in arrived for user in block.users))
    joiners = [user for user in users if complete and contents.copied_by(user) == in_order]
    readers = [(user, block) for block in arrived for user in block.users if user not in joiners]
    if not all(user.loop_body and contents.only_reads(user, block) for user, block in readers):
        return False

    add, sent = collective.parent.add, collective.operands
    collective.set_shape(array_of(source.shape.type, source.shape.count))
    collective.axes = [0]
    collective.set_operands([add("bitcast", collective.shape, source)])
    for user in joiners:
        user.become("copy", add("bitcast", user.shape, collective))
    for user in dict.fromkeys(user for user, _ in readers):
        _read_from_whole(user, set(arrived), collective)
    for unused in (*sent, *arrived):
        unused.remove()
    return True


def _source_of(collective: Instruction) -> Instruction | None:
    blocks = collective.operands
    if len(blocks) < 2 or len({block.shape for block in blocks} | {*collective.shape.parts}) != 1:
        return None
    runs = contents.copied_by(*blocks)
    if not runs or runs != [contents.whole(runs[0].source)]:
        return None
    return runs[0].source if all(map(copies.has_one_reader, blocks)) else None


def _is_plain_element(user: Instruction) -> bool:
    return user.opcode == "get-tuple-element" and not (user.is_root or user.is_ordered)


def _read_from_whole(user: Instruction, blocks: set[Instruction], whole: Instruction) -> None:
    """A slice inside a loop costs nothing."""
    body = user.loop_body
    assert body
    for parameter, block in zip(body.parameters, user.operands, strict=True):
        if block not in blocks:
            continue
        readers, shape = list(parameter.users), parameter.shape
        parameter.set_shape(whole.shape)
        part = body.add("slice", array_of(shape.type, shape.count), parameter)
        part.slices = [
            range(block.tuple_index * shape.count, (block.tuple_index + 1) * shape.count)
        ]
        parameter.hand_users_to(body.add("bitcast", shape, part), readers)
    user.set_operands([whole if each in blocks else each for each in user.operands])
