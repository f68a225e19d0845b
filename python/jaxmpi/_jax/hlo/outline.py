"""A compiled program's collectives in the order in which they run, read from its text."""

import math
import os
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from jaxmpi._jax.hlo.graph import COLLECTIVES

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^ +(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\(([^)\n]*)(.*)", re.MULTILINE)
_ARRAY = re.compile(r"(\w+)\[([^\]]*)\](?:\{([\d,]*))?")
_NAME = re.compile(r"%([^\s,)}]+)")
_CALLED = re.compile(r"\b(?:calls|condition|body|\w+_computations?)=(\{.*?\}|%[^\s,]+)")
_GROUPS = re.compile(r"replica_groups=(.*?)(?:, (?!device_ids)\w+=|$)")
_LOCATION = re.compile(r"(?m)^(\d+) \{file_name_id=(\d+) .*? line=(\d+) .*? column=(\d+)")
# A rewrite, or a print on one rank, may add or remove these.
_TRANSPARENT = ("bitcast", "broadcast", "convert", "copy", "reshape")
_SOURCE_BITS = 2039
CLUES = 3


class Collective(NamedTuple):
    """Of one array. XLA may combine several in one instruction."""

    kind: str
    type: str  # As XLA names it.
    elements: int  # That a device gives.
    sizes: list[int]  # Of the array, or of one block of an all-to-all that has a buffer for each.
    minor_to_major: list[int]
    split_axis: int | None  # Of an all-to-all on one whole array.
    pairs: str
    groups: str
    follows: bool  # Whether it is in one instruction with the one before it.
    name: str
    computation: str
    source: str  # "job.py:12", and the column if XLA knows it.
    clues: tuple[int, int, int]  # Its line of source, the arguments it is made from, and how.


class _Value(NamedTuple):
    sources: int  # A bit for each argument.
    recipe: int  # A digest of the operations, without their constants.
    parts: Sequence["_Value"] = ()


def read(text: str) -> list[Collective]:
    if not any(f" {kind}(" in text for kind in COLLECTIVES):
        return []
    return _Reader(text).collectives


class Step(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str


def steps_of_entry(text: str) -> list[Step]:
    body = next(body for is_entry, _, body in _COMPUTATION.findall(text) if is_entry)
    return [
        Step(name, shape, opcode, _NAME.findall(inside), attributes)
        for _, name, shape, opcode, inside, attributes in _INSTRUCTION.findall(body)
    ]


def _digest(text: str) -> int:
    return zlib.crc32(text.encode())


def _attribute(pattern: str | re.Pattern[str], attributes: str) -> str:
    found = re.search(pattern, attributes)
    return found[1] if found else ""


def _combine(how: str, values: Sequence[_Value]) -> _Value:
    sources = 0
    for value in values:
        sources |= value.sources
    return _Value(sources, hash((_digest(how), *(value.recipe for value in values))))


def _tuple(values: Sequence[_Value]) -> _Value:
    return _combine("tuple", values)._replace(parts=values)


class _Reader:
    def __init__(self, text: str) -> None:
        computations = _COMPUTATION.findall(text)
        self._bodies = {name: body for _, name, body in computations}
        files = dict(re.findall(r'(?m)^(\d+) "(.*)"$', text.partition("\nFunctionNames\n")[0]))
        self._sources = {
            number: f"{os.path.basename(files.get(file, ''))}:{line}:{column}"
            for number, file, line, column in _LOCATION.findall(text)
        }
        self._frames = dict(re.findall(r"(?m)^(\d+) \{file_location_id=(\d+)", text))
        self.collectives: list[Collective] = []
        self._follow(next(name for is_entry, name, _ in computations if is_entry), None)

    def _follow(self, computation: str, arguments: Sequence[_Value] | None) -> _Value:
        values: dict[str, _Value] = {}
        shapes: dict[str, str] = {}
        result = _Value(0, 0)
        for is_root, name, shape, opcode, inside, attributes in _INSTRUCTION.findall(
            self._bodies[computation]
        ):
            names = _NAME.findall(inside)
            operands = [values[each] for each in names]
            if opcode in COLLECTIVES:
                step = Step(name, shape, opcode, [shapes[each] for each in names], attributes)
                self._note(step, computation, operands)
            if opcode != "parameter":
                value = self._apply(opcode, operands, attributes)
            elif arguments is not None:
                value = arguments[int(inside)]
            else:  # Its number depends on which other arguments the program uses.
                label = _digest(_attribute(r'op_name="(.*?)"', attributes) or inside)
                value = _Value(1 << label % _SOURCE_BITS, label)
            values[name], shapes[name] = value, shape
            result = value if is_root else result
        return result

    def _apply(self, opcode: str, operands: Sequence[_Value], attributes: str) -> _Value:
        if opcode in _TRANSPARENT:
            return operands[0]
        if opcode == "tuple":
            return _tuple(operands)
        if opcode == "get-tuple-element":
            index, parts = int(_attribute(r"index=(\d+)", attributes)), operands[0].parts
            return parts[index] if index < len(parts) else _combine(str(index), operands)
        if opcode in COLLECTIVES and opcode != "all-to-all" and len(operands) > 1:
            return _tuple([_combine(opcode, [each]) for each in operands])
        if opcode in ("call", "conditional", "fusion", "while"):
            called = _NAME.findall(
                " ".join(_CALLED.findall(attributes.replace("to_apply", "calls")))
            )
            if opcode != "conditional":
                return [self._follow(each, operands) for each in called][-1]
            branches = zip(called, operands[1:], strict=True)
            return _combine(opcode, [self._follow(each, [given]) for each, given in branches])
        return _combine(opcode + _attribute(r"slice=\{(.*?)\}", attributes), operands)

    def _source(self, attributes: str) -> str:
        if older := re.search(r'source_file="(.*?)" source_line=(\d+)', attributes):
            return f"{os.path.basename(older[1])}:{older[2]}"
        frame = self._frames.get(_attribute(r"stack_frame_id=(\d+)", attributes), "")
        return self._sources.get(frame, "")

    def _note(self, step: Step, computation: str, operands: Sequence[_Value]) -> None:
        """The step has the shapes of its operands in place of their names."""
        name, _, kind, shapes, attributes = step
        source = self._source(attributes)
        line = _digest(source.partition(":")[2])
        split_axis = _attribute(r"dimensions=\{(\d+)\}", attributes) * (kind == "all-to-all")
        blocks, earlier = 1, len(self.collectives)
        if kind == "all-to-all":  # A rewrite decides whether its blocks are separate arrays.
            blocks, shapes, operands = len(shapes), shapes[:1], [_combine("", operands)]
        for shape, operand in zip(shapes, operands, strict=True):
            type, dimensions, minor_to_major = _ARRAY.findall(shape)[0]
            sizes = numbers(dimensions)
            collective = Collective(
                kind,
                type,
                blocks * math.prod(sizes),
                sizes,
                numbers(minor_to_major),
                int(split_axis) if split_axis else None,
                _attribute(r"source_target_pairs=(\{.*?\}\})", attributes),
                _attribute(_GROUPS, attributes),
                len(self.collectives) > earlier,
                name,
                computation,
                source,
                (line, operand.sources, operand.recipe),
            )
            self.collectives += [collective] * (collective.elements > 0)


def numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))
