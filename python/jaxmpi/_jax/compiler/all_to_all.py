"""An all-to-all on one whole array, where XLA would make a buffer for each peer."""

import math

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.compiler.graph import Instruction

# Copies the array into those buffers, and what arrives into an array again.
SPLITTING_PASS = "all_to_all_decomposer"
NOT_IN_BYTES = "an all-to-all's array is not laid out in whole bytes, as its result is"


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
