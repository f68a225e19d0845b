"""Keeps an all-to-all on one array, where XLA would make a buffer for each peer.

    before:  y = concatenate(all_to_all(x[:, :n], x[:, n:]))
    after:   y = all_to_all(x, axis=1)

That saves two copies of the array. No instruction is edited for it: `hook.py` turns off the pass of
XLA's that cuts the array up. This file tells `calls.py` how the pieces then lie in the array, and
whether the result may overwrite the operand.
"""

import math

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.compiler.hlo.graph import Instruction
from jaxmpi._jax.compiler.hlo_rewrites import copies

# Copies the array into those buffers, and what arrives into an array again.
SPLITTING_PASS = "all_to_all_decomposer"
NOT_IN_BYTES = "an all-to-all's array is not laid out in whole bytes, as its result is"
_LARGEST_PIECE = 16 << 10  # In bytes. Up to here a call packs its pieces, and so can work in place.


def rows(collective: Instruction) -> int:
    """The product of the axes that are slower than the one that it splits. 1 for other calls."""
    shape = collective.shape
    if collective.opcode != "all-to-all" or shape.parts or shape.count == 0:
        return 1
    if not (shape.plain and collective.operands[0].shape.order == shape.order):
        raise Error(f"{NOT_IN_BYTES}. Leave XLA's pass {SPLITTING_PASS} enabled.")
    (axis,) = collective.message.axes
    slower = shape.order[: shape.order.index(axis)] if axis in shape.order else []
    return math.prod(shape.dimensions[each] for each in slower)


def can_work_in_place(collective: Instruction, members: int) -> bool:
    """A device's own pieces then stay where they are, and the others replace what it has just read.

    XLA has already decided which arrays share a buffer, so this must not add a conflict.
    """
    count = rows(collective)
    if count == 1 or collective.shape.bytes > _LARGEST_PIECE * count * members:
        return False
    source = collective.operands[0]
    while source.opcode == "bitcast" and source.only_user:
        source = source.operands[0]
    if not source.only_user:
        return False
    if not collective.parent.may_overwrite_inputs:
        return source.opcode in ("fft", "fusion") or _is_written_by_loop(source)
    return source.opcode == "fft" and copies.is_only_read(collective)


def _is_written_by_loop(element: Instruction) -> bool:
    if element.opcode != "get-tuple-element" or (loop := element.operands[0]).opcode != "while":
        return False
    returned = loop.called[0].root
    is_own = not loop.is_used_whole and loop.holders(element.tuple_index) == [element]
    is_listed = is_own and returned.opcode == "tuple"
    return is_listed and returned.operands[element.tuple_index].opcode == "custom-call"
