"""An all-to-all on one whole array, where XLA would make a buffer for each peer."""

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.compiler.graph import Instruction

# Copies the array into those buffers, and what arrives into an array again.
SPLITTING_PASS = "all_to_all_decomposer"
NOT_IN_BLOCKS = "an all-to-all does not split its array's slowest axis"


def check(collective: Instruction) -> None:
    """The native code gets only an address and a size, and cuts that into equal blocks."""
    shape = collective.shape
    if collective.opcode != "all-to-all" or shape.parts or shape.count == 0:
        return
    (axis,) = collective.message.axes
    is_slowest = shape.dimensions[axis] == 1 or shape.order[0] == axis
    if not (shape.plain and is_slowest and collective.operands[0].shape.order == shape.order):
        raise Error(f"{NOT_IN_BLOCKS}. Leave XLA's pass {SPLITTING_PASS} enabled.")
