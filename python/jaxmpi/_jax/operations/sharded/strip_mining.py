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
import math
from typing import NamedTuple

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import affine, dataflow, stablehlo
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.selection import Selection
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

_BLOCK_BYTES, _LEAST_TURNS = 256 << 10, 8  # For a block.
_LONGEST_STEP = 8  # In rows, from one turn to the next.
_MOST_OPERATIONS = 100  # That are computed again, for an index or a condition.
# Their results change no faster than their operands do, but for a jump now and then.
_GENTLE = {
    f"stablehlo.{each}"
    for names in (
        ("negate", "abs", "sign", "divide", "remainder", "minimum", "maximum", "clamp", "select"),
        ("compare", "and", "or", "not", "convert", "reshape", "broadcast_in_dim"),
    )
    for each in names
}


class _Read(NamedTuple):
    """A dynamic slice that walks along one dimension of an array which the loop does not change."""

    slice: ir.Operation
    dim: int
    size: int  # Of the array, along that dimension.
    rows: int  # Of a block.


def apply(source: Program, chosen: Selection, whole_array_bytes: int) -> bool:
    """Gives whether it has changed any loop."""
    loops = collections.defaultdict(list)
    for site, decision in chosen.taken.values():
        if decision.estimate.communicates and (read := _read_of(site.operation, whole_array_bytes)):
            loops[mlir.parent_of(read.slice)].append(read)
    for reads in loops.values():
        _split(reads)
    if loops:
        source.renumber()
    return bool(loops)


def _read_of(slice: ir.Operation, whole_array_bytes: int) -> _Read | None:
    loop = mlir.parent_of(slice)
    if slice.name != "stablehlo.dynamic_slice" or loop.name != dataflow.LOOP:
        return None
    (array, *starts), shape = slice.operands, slice.result.type.shape
    is_in_body = slice in (each.operation for each in loop.regions[1].blocks[0].operations)
    needed = [*starts, *dataflow.conditions_of(loop)]
    if not (is_in_body and _outside(array, loop) is not None and _can_recompute(needed, loop)):
        return None
    speeds = {
        at: _speed(e, loop) for at, e in enumerate(starts) if shape[at] < array.type.shape[at]
    }
    dims = [at for at, speed in speeds.items() if speed]
    if len(dims) != 1 or stablehlo.dtype_of(starts[0]).itemsize < 4:
        return None
    (dim,), row_bytes = dims, stablehlo.bytes_of(slice.result) // shape[dims[0]]
    size, speed = array.type.shape[dim], speeds[dim]
    rows = min(min(_BLOCK_BYTES, whole_array_bytes // 4) // row_bytes, size // 2)
    rows = min(rows, shape[dim] + 2 * speed * _most_turns(loop))
    fits = speed <= _LONGEST_STEP and shape[dim] + _LEAST_TURNS * speed <= rows and size < 2**31
    return _Read(slice, dim, size, int(rows)) if fits else None


def _outside(value: Value, loop: ir.Operation) -> Value | None:
    """The value as it is before the loop. None if the loop computes or changes it."""
    maker, at = dataflow.origin_of(value)
    if maker == loop:
        body = loop.regions[1]
        is_kept = mlir.returned_by(body)[at] == body.blocks[0].arguments[at]
        return loop.operands[at] if is_kept else None
    return None if mlir.is_made_in(loop, value) else value


def _can_recompute(values: list[Value], loop: ir.Operation) -> bool:
    is_inside = functools.partial(mlir.is_made_in, loop)
    steps = [
        mlir.maker_of_result(e) for e in dataflow.ancestors_of(values, is_inside) if is_inside(e)
    ]
    is_plain = (e.name not in stablehlo.CONTROL_FLOW and not stablehlo.is_opaque(e) for e in steps)
    return len(steps) <= _MOST_OPERATIONS and all(is_plain)


def _speed(index: Value, loop: ir.Operation) -> float:
    """Gives by how much it usually changes in a turn, or infinity if that is unknown."""

    @functools.cache
    def of(value: Value) -> float:
        maker, at = dataflow.origin_of(value)
        if _outside(value, loop) is not None:
            return 0
        if maker == loop:
            return _step_of_counter(loop, at)
        speeds = list(map(of, maker.operands))
        if not any(speeds) or maker.name in ("stablehlo.add", "stablehlo.subtract"):
            return sum(speeds)
        if maker.name == "stablehlo.multiply":
            factors = [abs(e) for e in map(affine.number, maker.operands) if e is not None]
            return max(speeds) * factors[0] if factors else math.inf
        if maker.name == "stablehlo.dynamic_slice" and len(speeds) == 2:  # A scan over an arange.
            table = _outside(maker.operands[0], loop)
            formula = None if table is None else affine.formula(table, ())
            return math.inf if formula is None else speeds[1] * max(1, abs(formula[1]))
        return max(speeds) if maker.name in _GENTLE else math.inf

    return of(index)


def _step_of_counter(loop: ir.Operation, at: int) -> float:
    body = loop.regions[1]
    step = mlir.maker_of(mlir.returned_by(body)[at])
    if not (step and step.name in ("stablehlo.add", "stablehlo.subtract")):
        return math.inf
    number = affine.number(step.operands[1]) if not step.result.type.rank else None
    return abs(number) if number and step.operands[0] == body.blocks[0].arguments[at] else math.inf


def _most_turns(loop: ir.Operation) -> float:
    """Gives infinity unless the loop counts up to a constant."""
    test = mlir.maker_of(dataflow.conditions_of(loop)[0])
    if not (test and test.name == "stablehlo.compare"):
        return math.inf
    maker, at = dataflow.origin_of(test.operands[0])
    ends = (
        [affine.number(e) for e in (loop.operands[at], test.operands[1])] if maker == loop else []
    )
    return (
        abs(ends[1] - ends[0]) if ends and ends[0] is not None and ends[1] is not None else math.inf
    )


def _split(reads: list[_Read]) -> None:
    """The loop becomes the inner one."""
    loop = mlir.parent_of(reads[0].slice)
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
                zero = mlir.constant(start.type, 0)
            each.slice.operands[0] = block
            for at in range(block.type.rank):
                each.slice.operands[1 + at] = start if at == each.dim else zero


def _fetch(read: _Read, loop: ir.Operation, outer_body: ir.Block) -> tuple[Value, Value]:
    """Gives the block, and the index of its first row. A walk may go either way."""
    start = _clamped(read, _recomputed(read.slice.operands[1 + read.dim], loop, outer_body))
    array, *given = read.slice.operands
    shape, number = (
        list(read.slice.result.type.shape),
        functools.partial(mlir.constant, start.type),
    )
    first = dialect.subtract(
        start, dialect.remainder(start, number(read.rows - shape[read.dim] + 1))
    )
    first = dialect.minimum(first, number(read.size - read.rows))
    starts = [_recomputed(each, loop, outer_body) for each in given]
    starts[read.dim], shape[read.dim] = first, read.rows
    source = _outside(array, loop)
    assert source is not None, "the loop does not change the array"
    with read.slice.location:
        sizes = ir.DenseI64ArrayAttr.get(shape)
        return dialect.dynamic_slice(source, starts, sizes), first


def _is_in_block(read: _Read, first: Value, loop: ir.Operation, inner_test: ir.Block) -> Value:
    start = _clamped(read, _recomputed(read.slice.operands[1 + read.dim], loop, inner_test))
    last = dialect.add(
        first, mlir.constant(first.type, read.rows - read.slice.result.type.shape[read.dim])
    )
    equal = dialect.ComparisonDirectionAttr.get("EQ")
    return dialect.compare(dialect.clamp(first, start, last), start, equal)


def _clamped(read: _Read, start: Value) -> Value:
    last = read.size - read.slice.result.type.shape[read.dim]
    return dialect.clamp(mlir.constant(start.type, 0), start, mlir.constant(start.type, last))


def _recomputed(wanted: Value, loop: ir.Operation, block: ir.Block) -> Value:
    """A value of the loop, computed at the insertion point from this block's arguments."""

    @functools.cache
    def of(value: Value) -> Value:
        maker, at = dataflow.origin_of(value)
        if maker == loop:
            argument: Value = block.arguments[at]
            return argument
        if not mlir.is_made_in(loop, value):
            return value
        operands = list(map(of, maker.operands))
        copy = maker.clone()
        for place, each in enumerate(operands):
            copy.operands[place] = each
        result: Value = copy.results[at]
        return result

    return of(wanted)
