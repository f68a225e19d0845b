"""XLA's ShapeProto. The numbers are those of xla/xla_data.proto."""

import dataclasses
import math
from collections.abc import Container

from jaxmpi._jax.hlo.wire import Message

PRED, F32, TUPLE, BF16 = 1, 11, 13, 16

_TYPE, _DIMENSIONS, _PARTS, _LAYOUT, _IS_DYNAMIC = 2, 3, 4, 5, 6
_MINOR_TO_MAJOR, _TAIL_ALIGNMENT = 1, 16


@dataclasses.dataclass(frozen=True)
class Shape:
    type: int
    dimensions: tuple[int, ...] = ()
    major_to_minor: tuple[int, ...] = ()
    parts: tuple["Shape", ...] = ()
    # Whether the fields above say all: there is no packing, tiling, padding or dynamic size.
    plain: bool = True

    @property
    def count(self) -> int:
        return math.prod(self.dimensions)

    @property
    def order(self) -> list[int]:
        """The axes that matter to where an element lies, the slowest first."""
        return [axis for axis in self.major_to_minor if self.dimensions[axis] != 1]

    def with_type(self, new: int, parts: Container[int | None] = ()) -> "Shape":
        """Of a tuple, only those parts change."""
        if not self.parts:
            return dataclasses.replace(self, type=new)
        numbered = enumerate(self.parts)
        return tuple_of(*(each.with_type(new) if i in parts else each for i, each in numbered))

    @staticmethod
    def read(message: Message) -> "Shape":
        if message.number(_TYPE) == TUPLE:
            return tuple_of(*map(Shape.read, message.messages(_PARTS)))
        layout = message.message(_LAYOUT)
        dimensions = tuple(message.numbers(_DIMENSIONS))
        major_to_minor = tuple(reversed(layout.numbers(_MINOR_TO_MAJOR)))
        plain = (
            layout.fields() <= {_MINOR_TO_MAJOR, _TAIL_ALIGNMENT}
            and layout.number(_TAIL_ALIGNMENT) <= 1
            and len(major_to_minor) == len(dimensions)
            and not any(message.numbers(_IS_DYNAMIC))
        )
        return Shape(message.number(_TYPE), dimensions, major_to_minor, plain=plain)

    def write(self) -> Message:
        assert self.plain
        message = Message().set(_TYPE, [self.type])
        if self.type == TUPLE:
            return message.set(_PARTS, [part.write() for part in self.parts])
        layout = Message().set(_MINOR_TO_MAJOR, reversed(self.major_to_minor))
        message.set(_LAYOUT, [layout.set(_TAIL_ALIGNMENT, [1])])
        return message.set(_DIMENSIONS, self.dimensions).set(
            _IS_DYNAMIC, [0] * len(self.dimensions)
        )


def array_of(type: int, *dimensions: int) -> Shape:
    return Shape(type, dimensions, tuple(range(len(dimensions))))


def tuple_of(*parts: Shape) -> Shape:
    return Shape(TUPLE, parts=parts, plain=all(part.plain for part in parts))
