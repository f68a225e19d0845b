"""Just enough of protobuf's wire format to edit some fields of a message and keep the rest."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5

_Value: TypeAlias = "int | bytes | memoryview | Message"


def _read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _varint(value: int) -> bytes:
    groups = bytearray()
    while value > 0x7F:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*groups, value])


class Message:
    """Is parsed when first asked for a field, so a large constant is never looked into."""

    def __init__(self, data: bytes | memoryview = b"") -> None:
        self.original = memoryview(data)
        self._parsed: dict[int, list[tuple[int, _Value]]] | None = None

    @property
    def _fields(self) -> dict[int, list[tuple[int, _Value]]]:
        if self._parsed is None:
            self._parsed, data, at = {}, self.original, 0
            while at < len(data):
                key, at = _read_varint(data, at)
                kind = key & 7
                value: _Value
                if kind == _VARINT:
                    value, at = _read_varint(data, at)
                else:
                    if kind == _SIZED:
                        size, at = _read_varint(data, at)
                    else:
                        size = {_FIXED_64: 8, _FIXED_32: 4}[kind]
                    value, at = data[at : at + size], at + size
                self._parsed.setdefault(key >> 3, []).append((kind, value))
        return self._parsed

    def fields(self) -> set[int]:
        return {field for field, values in self._fields.items() if values}

    def numbers(self, field: int) -> list[int]:
        found = []
        for _, value in self._fields.get(field, ()):
            assert not isinstance(value, Message)
            if isinstance(value, int):
                found.append(value)
                continue
            at = 0
            while at < len(value):
                number, at = _read_varint(value, at)
                found.append(number)
        return found

    def number(self, field: int) -> int:
        return (self.numbers(field) or [0])[-1]

    def text(self, field: int) -> str:
        return "".join(str(each.original, "utf-8") for each in self.messages(field)[-1:])

    def messages(self, field: int) -> list["Message"]:
        """Changes to them are changes to this one."""
        found = []
        for _, value in self._fields.get(field, ()):
            assert not isinstance(value, int)
            found.append(value if isinstance(value, Message) else Message(value))
        self.set(field, found)
        return found

    def message(self, field: int) -> "Message":
        return (self.messages(field) or [Message()])[-1]

    def set(self, field: int, values: Iterable["int | str | Message"]) -> "Message":
        self._fields[field] = [
            (_VARINT, each)
            if isinstance(each, int)
            else (_SIZED, each.encode() if isinstance(each, str) else each)
            for each in values
        ]
        return self

    def _pieces(self) -> Iterator[bytes | memoryview]:
        if self._parsed is None:
            yield self.original
            return
        for field, values in self._parsed.items():
            for kind, value in values:
                yield _varint(field << 3 | kind)
                if isinstance(value, int):
                    yield _varint(value)
                    continue
                pieces = list(value._pieces()) if isinstance(value, Message) else [value]
                if kind == _SIZED:
                    yield _varint(sum(map(len, pieces)))
                yield from pieces

    def serialize(self) -> bytes:
        return b"".join(self._pieces())
