"""The types of XLA's protobuf messages, for the reader and for mypy.

Each lists the fields that our code names. The classes themselves are built in `proto.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, Self, TypeVar, overload

_Item = TypeVar("_Item")


class Repeated(Protocol[_Item]):
    """A field that holds a list."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[_Item]: ...
    @overload
    def __getitem__(self, place: int) -> _Item: ...
    @overload
    def __getitem__(self, place: slice) -> list[_Item]: ...
    def __setitem__(self, place: slice, items: Iterable[_Item]) -> None: ...
    def __delitem__(self, place: slice) -> None: ...
    def add(self, **fields: object) -> _Item: ...
    def extend(self, items: Iterable[_Item]) -> None: ...
    def sort(self, *, key: Callable[[_Item], int | tuple[int, ...]]) -> None: ...


class Field(Protocol):
    name: str


class Message(Protocol):
    def ClearField(self, name: str) -> None: ...
    def CopyFrom(self, other: Self) -> None: ...
    def HasField(self, name: str) -> bool: ...
    def ListFields(self) -> list[tuple[Field, object]]: ...
    def MergeFrom(self, other: Self) -> None: ...
    def SerializeToString(self) -> bytes: ...


class Module(Message, Protocol):
    computations: Repeated[Computation]
    entry_id: int
    schedule: Schedule
    aliases: Aliases
    frames: Frames
    attributes: Attributes


class Computation(Message, Protocol):
    name: str
    instructions: Repeated[Instruction]
    signature: Signature
    id: int
    root_id: int


class Instruction(Message, Protocol):
    name: str
    opcode: str
    shape: Shape
    metadata: Metadata
    literal: bytes
    parameter_number: int
    fusion_kind: str
    tuple_index: int
    axes: Repeated[int]
    slices: Repeated[bytes]
    channel: int
    target: str
    id: int
    operand_ids: Repeated[int]
    control_ids: Repeated[int]
    called_ids: Repeated[int]
    config: bytes
    old_groups: Repeated[Group]
    pairs: Repeated[Pair]
    comparison: str
    has_side_effect: bool
    attributes: Attributes
    has_global_ids: bool
    in_place: Repeated[Message]
    listed_groups: Groups
    iota_groups: IotaGroups
    mesh_groups: MeshGroups
    fixes_layout: bool


class Shape(Message, Protocol):
    type: int
    dimensions: Repeated[int]
    parts: Repeated[Shape]
    layout: Layout
    is_dynamic: Repeated[bool]


class Layout(Message, Protocol):
    minor_to_major: Repeated[int]
    tiles: Repeated[bytes]
    element_bits: int
    alignment: int


class Signature(Message, Protocol):
    parameters: Repeated[Shape]
    result: Shape
    names: Repeated[str]


class Metadata(Message, Protocol):
    op_name: str
    file: str
    line: int
    frame_id: int


class Frames(Message, Protocol):
    files: Repeated[str]
    locations: Repeated[Location]
    frames: Repeated[Frame]


class Location(Message, Protocol):
    file_id: int
    line: int
    column: int


class Frame(Message, Protocol):
    location_id: int


class Attributes(Message, Protocol):
    entries: Repeated[Attribute]


class Attribute(Message, Protocol):
    key: str
    value: str


class Schedule(Message, Protocol):
    entries: Repeated[ScheduleEntry]


class ScheduleEntry(Message, Protocol):
    computation_id: int
    sequence: Order


class Order(Message, Protocol):
    ids: Repeated[int]


class Aliases(Message, Protocol):
    entries: Repeated[Alias]


class Alias(Message, Protocol):
    result_index: Repeated[int]
    parameter: int
    parameter_index: Repeated[int]


class Pair(Message, Protocol):
    source: int
    target: int


class Group(Message, Protocol):
    ids: Repeated[int]


class Groups(Message, Protocol):
    groups: Repeated[Group]


class IotaGroups(Message, Protocol):
    count: int
    size: int
    dimensions: Repeated[int]
    permutation: Repeated[int]


class MeshGroups(Message, Protocol):
    mesh: Mesh
    axes: Repeated[AxisPart]


class Mesh(Message, Protocol):
    axes: Repeated[Axis]
    ids: Repeated[int]
    iota: Iota


class Axis(Message, Protocol):
    size: int


class Iota(Message, Protocol):
    dimensions: Repeated[int]
    permutation: Repeated[int]


class AxisPart(Message, Protocol):
    axis: int
    part: SubAxis


class SubAxis(Message, Protocol):
    size_before: int
    size: int
