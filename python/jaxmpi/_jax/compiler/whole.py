"""Finds the arrays that a compiled program makes whole on every device."""

import re
from collections.abc import Iterator, Sequence

from jaxmpi._jax.compiler.graph import Instruction, Module
from jaxmpi._jax.compiler.shape import TYPES, Shape
from jaxmpi._jax.compiler.summary import Array
from jaxmpi._runtime.report import whole_arrays
from jaxmpi._runtime.report.whole_arrays import WholeArray

_HOW = {"all-gather": "gathered", "all-reduce": "summed"}
_BETWEEN = ("bitcast", "convert", "copy", "fusion", "get-tuple-element", "reshape", "transpose")


def among(arrays: Sequence[Array], devices: int) -> list[WholeArray]:
    """Of those that its collectives make."""
    groups = {
        a.instruction: len(a.grouping.groups[0]) for a in arrays if a.instruction.opcode in _HOW
    }
    found = []
    for each in arrays:
        collective = each.instruction
        if collective in groups and _reach(collective, groups) >= devices:
            shape = each.shape if collective.shape.parts else collective.shape
            source = (collective.shape.parts and each.origin) or each.source
            line = ":".join(source.split(":")[:2])
            found.append(_described(shape, _HOW[collective.opcode], line))
    return whole_arrays.largest_of(a for a in found if a.bytes >= whole_arrays.LEAST_BYTES)


def _reach(collective: Instruction, groups: dict[Instruction, int]) -> int:
    """How many devices its result comes from. XLA takes the axes of a mesh one after another."""
    maker = collective.operands[0]
    while maker.opcode in _BETWEEN and len(maker.operands) == 1:
        maker = maker.operands[0]
    return groups[collective] * (_reach(maker, groups) if maker in groups else 1)


def with_factored(arrays: Sequence[WholeArray], program: bytes) -> Sequence[WholeArray]:
    """A square matrix is most likely whole for LAPACK, if the program has it factor any."""
    if not re.search(rb"lapack_.(potrf|getrf|syevd|heevd)", program):
        return arrays
    return [a._replace(how="factored") if re.search(r"\[(\d+),\1\]", a.type) else a for a in arrays]


def constants(module: Module) -> Iterator[WholeArray]:
    for computation in module.message.computations:
        for each in computation.instructions:
            if each.opcode == "constant" and not each.shape.parts:
                yield _described(Shape(each.shape), "constant", "")


def _described(shape: Shape, how: str, line: str) -> WholeArray:
    type = f"{TYPES.get(shape.type, 'array')}[{','.join(map(str, shape.dimensions))}]"
    return WholeArray(shape.bytes, type, how, line)
