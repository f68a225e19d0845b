"""Gets a bfloat16 reduction past XLA's runtime, which refuses the type of its first array.

An empty array of booleans goes first. jaxlib 0.12 then calls all of the arrays booleans, and
attach tells their type by their width. Any other backend would get them wrong.
"""

from jaxmpi._jax.hlo.graph import Computation, Instruction
from jaxmpi._jax.hlo.shape import PRED, Shape, array_of, tuple_of

_UNUSED_CHANNEL = 1 << 30


def put_first(reduction: Instruction) -> None:
    add, shape, users = reduction.parent.add, reduction.shape, list(reduction.users)
    results = shape.parts or (shape,)
    given, taken = _empty_shapes(reduction.operands[0].shape, results[0], reduction.axes)
    if not shape.parts:
        reduction.hand_users_to(add("get-tuple-element", shape, reduction), users)
    for element in reduction.users:
        element.set_tuple_index(element.tuple_index + 1)
    reduction.set_operands([add("constant", given), *reduction.operands])
    reduction.set_shape(tuple_of(taken, *results))


def _empty_shapes(operand: Shape, result: Shape, scattered: list[int]) -> tuple[Shape, Shape]:
    if not scattered:
        return array_of(PRED, 0), array_of(PRED, 0)
    (axis,) = scattered
    devices = operand.dimensions[axis] // result.dimensions[axis]
    return array_of(PRED, *[1] * axis, devices, 0), array_of(PRED, *[1] * axis, 1, 0)


def make_other_backends_fail(entry: Computation) -> None:
    """A program can be serialized and loaded elsewhere. Only we take this all-to-all."""
    empty = array_of(PRED, 0)
    guard = entry.add("all-to-all", empty, entry.add("constant", empty))
    guard.axes = [0]
    guard.set_channel(_UNUSED_CHANNEL)
    entry.root.wait_for(guard)
