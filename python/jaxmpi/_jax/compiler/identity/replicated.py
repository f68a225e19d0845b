"""Finds the arrays that a compiled program replicates on every device, and why it does."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from jaxmpi._jax.compiler.hlo.graph import CALLBACK, CONTROL_FLOW, Computation, Instruction, Module
from jaxmpi._jax.compiler.hlo.shape import TYPES, Shape
from jaxmpi._jax.compiler.identity.summary import Array
from jaxmpi._runtime.report import whole_arrays
from jaxmpi._runtime.report.whole_arrays import WholeArray

_HOW = {"all-gather": "gathered", "all-reduce": "summed"}
_BETWEEN = ("bitcast", "convert", "copy", "fusion", "get-tuple-element", "reshape", "transpose")
_WHATEVER_IS_RETURNED = ("callback", "serial")
_ON_ONE_DEVICE = re.compile(r"lapack_.(geev|gees|gehrd|sytrd|hetrd)_")  # Also with ScaLAPACK.
# For these of JAX's primitives, each device gives its part and zeros, and XLA adds those up.
_SUMS_OF_PARTS = {
    "gather": "looked up",
    "concatenate": "gathered",
    "dynamic_slice": "gathered",
    "dynamic_update_slice": "gathered",
    "pad": "gathered",
    "scatter": "gathered",
    "slice": "gathered",
}


def among(arrays: Sequence[Array], devices: int) -> list[WholeArray]:
    """Finds the largest replicated arrays among those that a program's collectives make."""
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
            if shape.bytes >= whole_arrays.LEAST_BYTES:
                found.append(_described(shape, _cause(collective, each.operand, shape.count), line))
    return whole_arrays.largest_of(_with_sums_of_gathered(set(found)))


def _with_sums_of_gathered(arrays: set[WholeArray]) -> set[WholeArray]:
    """To add to a sharded array, XLA gathers it, and then sums the devices' whole copies.

    The gather is the cause. Later releases know the line only of the sum.
    """
    for each in sorted(each for each in arrays if each.how == "summed"):
        gathered = each._replace(how="gathered")
        if same := arrays & {gathered, gathered._replace(line="")}:
            arrays = arrays - same - {each} | {gathered}
    return arrays


def _cause(collective: Instruction, operand: Instruction, elements: int) -> str:
    """XLA gathers a callback's arguments. It sends a result by adding the other devices' zeros."""
    if collective.opcode == "all-gather":
        near, cause = _along(collective, elements, lambda each: each.users), "gathered"
        if any(_ON_ONE_DEVICE.match(each.message.target) for each in near):
            return "serial"
    else:
        near = _along(operand, elements, lambda each: each.operands)
        named = operand if collective.shape.parts else collective
        cause = _SUMS_OF_PARTS.get(named.message.metadata.op_name.rpartition("/")[2], "summed")
    # A conditional picks the one device that runs a callback.
    if any(each.opcode == "conditional" and any(map(_has_callback, each.called)) for each in near):
        return "branch" if _is_in_branch(collective.parent) else "callback"
    return cause


def _along(
    start: Instruction, elements: int, neighbours: Callable[[Instruction], Iterable[Instruction]]
) -> list[Instruction]:
    """The steps that an array of that size passes through, and those at which it ends."""
    reached = [start]
    for each in reached:
        is_same = each.shape.parts or each.shape.count == elements
        if each is start or (is_same and each.opcode in (*_BETWEEN, "tuple", "select")):
            reached += [other for other in neighbours(each) if other not in reached]
    return reached


def _has_callback(computation: Computation) -> bool:
    return any(each.target == CALLBACK for each in computation.message.instructions)


def _is_in_branch(computation: Computation) -> bool:
    steps = computation.module.steps
    callers = [each for each in steps if each.opcode in CONTROL_FLOW and computation in each.called]
    return any(each.opcode == "conditional" or _is_in_branch(each.parent) for each in callers)


def _reach(collective: Instruction, groups: dict[Instruction, int]) -> int:
    """How many devices its result comes from. XLA takes the axes of a mesh one after another."""
    maker = collective.operands[0]
    while maker.opcode in _BETWEEN and len(maker.operands) == 1:
        maker = maker.operands[0]
    return groups[collective] * (_reach(maker, groups) if maker in groups else 1)


def with_factored(arrays: Sequence[WholeArray], program: bytes) -> Sequence[WholeArray]:
    """A square matrix is most likely replicated for LAPACK, if the program has it factor any."""
    if not re.search(rb"lapack_.(potrf|getrf|syevd|heevd)", program):
        return arrays
    square = {a for a in arrays if a.how in _HOW.values() and re.search(r"\[(\d+),\1\]", a.type)}
    return [each._replace(how="factored") if each in square else each for each in arrays]


def with_returned(
    made: Sequence[WholeArray], results: Sequence[tuple[int, str]], devices: int
) -> list[WholeArray]:
    """Takes the bytes and types of the replicated results. Each stands for what it is made of.

    Where an array is replicated however it is returned, that cause stays.
    """
    found = [each for each in made if each.how in ("branch", *_WHATEVER_IS_RETURNED)]
    others = [each for each in made if each not in found]
    for size, type in results:
        padded = [each for each in made if _is_padded(each, type, devices)]
        is_uneven = padded or math.prod(_dimensions(type)) % devices
        others = [each for each in others if each.bytes != size and each not in padded]
        if not any(each.how in _WHATEVER_IS_RETURNED and each.bytes == size for each in found):
            found.append(WholeArray(size, type, "uneven" if is_uneven else "returned", ""))
    return found + others


def _is_padded(array: WholeArray, type: str, devices: int) -> bool:
    """XLA pads an axis that the devices do not divide, and cuts that off after it has gathered."""
    own, cut = _dimensions(array.type), _dimensions(type)
    if array.how != "gathered" or len(own) != len(cut) or own == cut:
        return False
    return all(0 <= size - least < devices for size, least in zip(own, cut, strict=True))


def _dimensions(type: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", type.rpartition("[")[2])))


def constants(module: Module) -> Iterator[WholeArray]:
    for computation in module.message.computations:
        for each in computation.instructions:
            if each.opcode == "constant" and not each.shape.parts:
                yield _described(Shape(each.shape), "constant", "")


def _described(shape: Shape, how: str, line: str) -> WholeArray:
    type = f"{TYPES.get(shape.type, 'array')}[{','.join(map(str, shape.dimensions))}]"
    return WholeArray(shape.bytes, type, how, line)
