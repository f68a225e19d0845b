"""What ranks compare of a compiled program: its collectives, in the order in which they run."""

import itertools
import os
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from jaxmpi._jax.compiler.hlo.graph import (
    COLLECTIVES,
    CONTROL_FLOW,
    RAGGED,
    Computation,
    Instruction,
    Module,
)
from jaxmpi._jax.compiler.hlo.groups import Grouping, Groupings
from jaxmpi._jax.compiler.hlo.shape import BF16, F32, TYPES, Shape
from jaxmpi._jax.compiler.identity.digest import digest

# A rewrite, or a print on one rank, may add or remove these.
_TRANSPARENT = ("bitcast", "broadcast", "convert", "copy", "reshape")
_SOURCE_BITS = 2039
_PAIRS_SHOWN = 8


class Array(NamedTuple):
    """One that a collective moves. XLA may combine several in one instruction."""

    instruction: Instruction
    operand: Instruction
    shape: Shape  # Of the array, or of one block of an all-to-all that has a buffer for each.
    elements: int  # That a device gives.
    grouping: Grouping
    source: str  # "job.py:12", and the column if XLA knows it.
    origin: str  # The same of its operand. XLA may have combined collectives of several lines.
    traits: tuple[int, int, int]  # Its line of source, the arguments it is made from, and how.


class Summary(NamedTuple):
    """xla_overlay/base/program.h explains the fields. Stored executables hold them."""

    collectives: Sequence[str] = ()
    narrowed: int = 0
    combined: int = 0
    sequences: Sequence[Sequence[int]] = ((0, 0),) * 3
    lines_of_places: Sequence[str] = ()
    scattered: int = 0
    early: int = 0


def arrays_of(module: Module, groupings: Groupings) -> list[Array]:
    if not any(each.opcode in COLLECTIVES for each in module.steps):
        return []
    return _Reader(module, groupings).arrays


def places_of(arrays: Sequence[Array]) -> dict[Computation, int]:
    computations = dict.fromkeys(each.instruction.parent for each in arrays)
    return {computation: place for place, computation in enumerate(computations)}


def summarize(arrays: Sequence[Array]) -> Summary:
    if not arrays:
        return Summary()
    lines: dict[Computation, str] = {}
    for each in arrays:
        lines.setdefault(each.instruction.parent, each.source or "an unknown line")
    instructions = [each.instruction for each in arrays]
    traits = zip(*(each.traits for each in arrays), strict=True)
    return Summary(
        collectives=list(map(_in_words, arrays)),
        narrowed=digest([each.shape.type == BF16 for each in arrays]),
        combined=digest([a is b for a, b in itertools.pairwise(instructions)]),
        sequences=[[digest(sorted(each)), digest(each)] for each in traits],
        lines_of_places=list(lines.values()),
    )


def _in_words(array: Array) -> str:
    # Whether bfloat16 travels as float32 is for each rank's rewrite to decide.
    type = TYPES.get(F32 if array.shape.type == BF16 else array.shape.type, "bytes")
    words = f"{array.instruction.opcode.removeprefix('collective-')} of {type}[{array.elements}]"
    if layout := _layout(array):
        words += f" in the layout {layout}"
    if pairs := array.grouping.pairs:
        shown = ",".join(f"{{{source},{target}}}" for source, target in pairs[:_PAIRS_SHOWN])
        rest = f", and more whose digest is {digest(pairs):x}" * (len(pairs) > _PAIRS_SHOWN)
        words += f" with the pairs {{{shown}}}{rest}"
    return words


def _layout(array: Array) -> str:
    """Says in which order the elements of a block travel. It is empty for the usual one."""
    order, collective = array.shape.order[::-1], array.instruction
    if collective.opcode == "all-to-all" and not collective.shape.parts:
        (split,) = collective.message.axes
        if array.shape.dimensions[split] == len(array.grouping.groups[0]):
            order = [axis for axis in order if axis != split]
    is_usual = order == sorted(order, reverse=True)
    return "" if is_usual else ",".join(str(sorted(order).index(axis)) for axis in order)


class _Value(NamedTuple):
    sources: int  # A bit for each argument.
    recipe: int  # A digest of the operations, without their constants.
    parts: Sequence["_Value"] = ()


def _combine(how: str, values: Sequence[_Value]) -> _Value:
    sources = 0
    for value in values:
        sources |= value.sources
    return _Value(sources, hash((zlib.crc32(how.encode()), *[value.recipe for value in values])))


def _tuple(values: Sequence[_Value]) -> _Value:
    return _combine("tuple", values)._replace(parts=values)


class _Reader:
    def __init__(self, module: Module, groupings: Groupings) -> None:
        self._frames, self._groupings = module.message.frames, groupings
        self.arrays: list[Array] = []
        self._follow(module.entry, None)

    def _follow(self, computation: Computation, arguments: Sequence[_Value] | None) -> _Value:
        values: dict[Instruction, _Value] = {}
        for instruction in computation.instructions:
            operands, message = [values[each] for each in instruction.operands], instruction.message
            if instruction.opcode in COLLECTIVES:
                self._note(instruction, operands)
            if instruction.opcode != "parameter":
                values[instruction] = self._apply(instruction, operands)
            elif arguments is not None:
                values[instruction] = arguments[message.parameter_number]
            else:  # Its number depends on which other arguments the program uses.
                label = zlib.crc32(
                    ascii(message.metadata.op_name or message.parameter_number).encode()
                )
                values[instruction] = _Value(1 << label % _SOURCE_BITS, label)
        return values[computation.root]

    def _apply(self, instruction: Instruction, operands: Sequence[_Value]) -> _Value:
        opcode = instruction.opcode
        if opcode in _TRANSPARENT:
            return operands[0]
        if opcode == "tuple":
            return _tuple(operands)
        if opcode == "get-tuple-element":
            index, parts = instruction.tuple_index, operands[0].parts
            return parts[index] if index < len(parts) else _combine(str(index), operands)
        if opcode in COLLECTIVES and not opcode.endswith("all-to-all") and len(operands) > 1:
            return _tuple([_combine(opcode, [each]) for each in operands])
        if opcode == "conditional":
            branches = zip(instruction.called, operands[1:], strict=True)
            return _combine(opcode, [self._follow(each, [given]) for each, given in branches])
        if opcode in CONTROL_FLOW or opcode == "fusion":  # A loop lists its body first.
            return [self._follow(each, operands) for each in instruction.called[::-1]][-1]
        if opcode == "slice":
            opcode += str(instruction.message.slices[:])
        return _combine(opcode, operands)

    def _source(self, instruction: Instruction) -> str:
        metadata, frames = instruction.message.metadata, self._frames
        if not 0 < metadata.frame_id <= len(frames.frames):
            return f"{os.path.basename(metadata.file)}:{metadata.line}" * bool(metadata.file)
        location = frames.locations[frames.frames[metadata.frame_id - 1].location_id - 1]
        file = os.path.basename(frames.files[location.file_id - 1])
        return f"{file}:{location.line}:{location.column}"

    def _note(self, collective: Instruction, values: Sequence[_Value]) -> None:
        source, grouping = self._source(collective), self._groupings[collective]
        line = zlib.crc32(source.partition(":")[2].encode())
        blocks, operands = 1, collective.operands
        if collective.opcode == "all-to-all":  # A rewrite decides whether its blocks are arrays.
            blocks, operands, values = len(operands), operands[:1], [_combine("", values)]
        if collective.opcode == RAGGED:  # Its first table is never empty.
            operands, values = operands[2:3], [_combine("", values)]
        for operand, value in zip(operands, values, strict=True):
            if elements := blocks * operand.shape.count:
                traits = line, value.sources, value.recipe
                sources = source, self._source(operand)
                self.arrays.append(
                    Array(collective, operand, operand.shape, elements, grouping, *sources, traits)
                )
