"""Has a loop over short rows of a large sharded array fetch them a block at a time.

    lax.scan(step, state, rows)

Each row lies on one device, and all devices need it. A collective in each turn would take many
times as long as the turn itself. So the loop becomes two, which compilers call strip mining:

    while goes_on(state):
        block = the block of `rows` that has the next row
        while goes_on(state) and the next row is in the block:
            state = step(state, that row of the block)

The inner loop does not communicate, and `rules/read_window.py` fetches the block.
"""

import collections
import functools
from typing import Any, NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import affine, dataflow, program, stablehlo
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.propagation import Propagation

_BLOCK_BYTES, _LEAST_ROWS = 256 << 10, 8
# An index that these compute from a counter moves by few rows in a turn.
_STEPS = {f"stablehlo.{e}" for e in ("add", "subtract", "compare", "select", "convert", "clamp")}


class _Read(NamedTuple):
    """A dynamic slice that walks along one dimension of an array which the loop does not change."""

    slice: Any
    dim: int
    size: int  # Of the array, along that dimension.
    rows: int  # Of a block.


def apply(source: Program, whole_array_bytes: int) -> None:
    found = {at: _read_of(each, whole_array_bytes) for at, each in enumerate(source.operations)}
    if not (reads := {at: each for at, each in found.items() if each}):
        return
    stock, loops = Propagation(source), collections.defaultdict(list)
    for place in reads.keys() & stock.operations.keys():
        array = stock.array(stock.operations[place].operands[0])
        if not array or array.spec[reads[place].dim]:
            loops[program.place_of(reads[place].slice.parent.operation)].append(place)
    for _, places in sorted(loops.items()):
        _split([reads[each] for each in sorted(places)])
    source.renumber()


def _read_of(slice: Any, whole_array_bytes: int) -> _Read | None:
    loop = slice.parent.operation
    if slice.name != "stablehlo.dynamic_slice" or loop.name != dataflow.LOOP:
        return None
    if slice not in (each.operation for each in loop.regions[1].blocks[0].operations):
        return None
    array, shape = _outside(slice.operands[0], loop), slice.result.type.shape
    if array is None or stablehlo.bytes_of(array) <= whole_array_bytes or 0 in shape:
        return None
    dims = [at for at, size in enumerate(array.type.shape) if shape[at] < size]
    if len(dims) != 1 or stablehlo.dtype_of(slice.operands[1]).itemsize < 4:
        return None
    (dim,), (condition,) = dims, dataflow.conditions_of(loop)
    row_bytes = stablehlo.bytes_of(slice.result) // shape[dim]
    rows = min(_BLOCK_BYTES, whole_array_bytes // 4) // row_bytes
    is_walk = all(_follows_counter(each, loop) for each in (slice.operands[1 + dim], condition))
    fits = shape[dim] * _LEAST_ROWS <= rows and array.type.shape[dim] < 2**31
    return _Read(slice, dim, array.type.shape[dim], rows) if is_walk and fits else None


def _outside(value: Any, loop: Any) -> Any:
    """The value as it is before the loop. None if the loop computes or changes it."""
    maker, at = dataflow.origin_of(value)
    if maker == loop:
        is_kept = (
            dataflow.returned_by(loop.regions[1])[at] == loop.regions[1].blocks[0].arguments[at]
        )
        return loop.operands[at] if is_kept else None
    return None if stablehlo.maker_of(value) and maker.parent.operation == loop else value


def _follows_counter(scalar: Any, loop: Any) -> bool:
    maker, at = dataflow.origin_of(scalar)
    if _outside(scalar, loop) is not None or maker.name == "stablehlo.constant":
        return True
    if maker != loop:
        return maker.name in _STEPS and all(_follows_counter(e, loop) for e in maker.operands)
    step = stablehlo.maker_of(dataflow.returned_by(loop.regions[1])[at])
    return (
        bool(step)
        and step.name in ("stablehlo.add", "stablehlo.subtract")
        and step.operands[0] == loop.regions[1].blocks[0].arguments[at]
        and affine.number(step.operands[1]) in (1, -1)
    )


def _split(reads: list[_Read]) -> None:
    """The loop becomes the inner one."""
    loop = reads[0].slice.parent.operation
    types, (condition,) = [each.type for each in loop.results], dataflow.conditions_of(loop)
    with loop.location:
        outer = dialect.WhileOp(types, list(loop.operands), ip=ir.InsertionPoint(loop))
        test, body = (each.blocks.append(*types) for each in outer.regions)
        with ir.InsertionPoint(test):
            dialect.return_([_recomputed(condition, loop, test)])
        for old, new in zip(loop.results, outer.results, strict=True):
            old.replace_all_uses_with(new)
        with ir.InsertionPoint(body):
            blocks = [_fetch(each, loop, body) for each in reads]
            end = dialect.return_(list(loop.results))
        loop.move_before(end)
        for at, argument in enumerate(body.arguments):
            loop.operands[at] = argument

        inner_test = loop.regions[0].blocks[0]
        answer = inner_test.operations[len(inner_test.operations) - 1]
        with ir.InsertionPoint(answer):
            pairs = zip(reads, blocks, strict=True)
            tests = [_is_in_block(each, first, loop, inner_test) for each, (_, first) in pairs]
            answer.operands[0] = functools.reduce(dialect.and_, tests, condition)
        for each, (block, first) in zip(reads, blocks, strict=True):
            with ir.InsertionPoint(each.slice):
                start = dialect.subtract(_clamped(each, each.slice.operands[1 + each.dim]), first)
            each.slice.operands[0], each.slice.operands[1 + each.dim] = block, start


def _fetch(read: _Read, loop: Any, outer_body: Any) -> tuple[Any, Any]:
    """Gives the block, and the index of its first row. A walk may go either way."""
    start = _clamped(read, _recomputed(read.slice.operands[1 + read.dim], loop, outer_body))
    array = _outside(read.slice.operands[0], loop)
    shape, number = list(array.type.shape), functools.partial(_constant, start.type)
    step = read.rows - read.slice.result.type.shape[read.dim] + 1
    first = dialect.subtract(start, dialect.remainder(start, number(step)))
    first = dialect.minimum(first, number(shape[read.dim] - read.rows))
    starts = [first if at == read.dim else number(0) for at in range(len(shape))]
    shape[read.dim] = read.rows
    with read.slice.location:
        return dialect.dynamic_slice(array, starts, ir.DenseI64ArrayAttr.get(shape)), first


def _is_in_block(read: _Read, first: Any, loop: Any, inner_test: Any) -> Any:
    start = _clamped(read, _recomputed(read.slice.operands[1 + read.dim], loop, inner_test))
    last = dialect.add(
        first, _constant(first.type, read.rows - read.slice.result.type.shape[read.dim])
    )
    equal = dialect.ComparisonDirectionAttr.get("EQ")
    return dialect.compare(dialect.clamp(first, start, last), start, equal)


def _clamped(read: _Read, start: Any) -> Any:
    last = read.size - read.slice.result.type.shape[read.dim]
    return dialect.clamp(_constant(start.type, 0), start, _constant(start.type, last))


def _recomputed(scalar: Any, loop: Any, block: Any) -> Any:
    """A scalar of the loop, computed at the insertion point from this block's arguments."""
    maker, at = dataflow.origin_of(scalar)
    if maker == loop:
        return block.arguments[at]
    if _outside(scalar, loop) is not None:
        return scalar
    operands = [_recomputed(each, loop, block) for each in maker.operands]
    copy = maker.clone()
    for place, each in enumerate(operands):
        copy.operands[place] = each
    return copy.result


def _constant(type: Any, number: int) -> Any:
    attribute = ir.IntegerAttr.get(type.element_type, number)
    return dialect.constant(ir.DenseElementsAttr.get_splat(type, attribute))
