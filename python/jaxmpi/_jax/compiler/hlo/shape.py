"""XLA's shapes and element types."""

import functools
import math

import numpy as np

from jaxmpi._jax.compiler.hlo import messages, proto

PRED, U64, F32, TUPLE, BF16 = 1, 9, 11, 13, 16

# XLA's number for each type that can be reduced, in the order of `Type` in xla_overlay/base/call.h.
TYPES = {
    PRED: "bool",
    2: "int8",
    6: "uint8",
    3: "int16",
    7: "uint16",
    4: "int32",
    8: "uint32",
    5: "int64",
    U64: "uint64",
    10: "float16",
    BF16: "bfloat16",
    F32: "float32",
    12: "float64",
    15: "complex64",
    18: "complex128",
}
_BITS = {type: 16 if type == BF16 else 8 * np.dtype(name).itemsize for type, name in TYPES.items()}


class Shape:
    """It must not outlive a change of its message."""

    def __init__(self, message: messages.Shape) -> None:
        self.message = message
        self.type: int = message.type
        self.dimensions: list[int] = message.dimensions[:]

    @functools.cached_property
    def parts(self) -> list["Shape"]:
        return list(map(Shape, self.message.parts))

    @property
    def count(self) -> int:
        return math.prod(self.dimensions)

    @property
    def bytes(self) -> int:
        bits: int = self.message.layout.element_bits or _BITS.get(self.type, 8)
        return -(-self.count * bits // 8)

    @property
    def total_bytes(self) -> int:
        """Gives the size of an array, or of a tuple's arrays together."""
        return sum(each.bytes for each in self.parts or [self])

    @property
    def order(self) -> list[int]:
        """The axes that matter to where an element lies, the slowest first."""
        axes = self.message.layout.minor_to_major[::-1]
        return [axis for axis in axes if self.dimensions[axis] != 1]

    @functools.cached_property
    def plain(self) -> bool:
        """Whether it has no packing, tiling, padding or dynamic size."""
        if self.type == TUPLE:
            return all(part.plain for part in self.parts)
        layout = self.message.layout
        return (
            len(layout.minor_to_major) == len(self.dimensions)
            and not (layout.tiles or layout.element_bits or layout.alignment > 1)
            and not any(self.message.is_dynamic)
        )


def array_of(type: int, *dimensions: int) -> Shape:
    layout = {"minor_to_major": range(len(dimensions))[::-1], "alignment": 1}
    is_dynamic = [False] * len(dimensions)
    return Shape(
        proto.message(
            "Shape", type=type, dimensions=dimensions, layout=layout, is_dynamic=is_dynamic
        )
    )


def tuple_of(*parts: Shape) -> Shape:
    return Shape(proto.message("Shape", type=TUPLE, parts=[part.message for part in parts]))
