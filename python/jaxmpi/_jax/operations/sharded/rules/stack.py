"""Splits what a loop stacks up while it walks over the rows of a sharded array.

    lax.map(f, rows).std()

    before:  for i in range(n): stack[i] = f(rows[i])  # Every device holds all of `stack`.
    after:   for i in range(n): stack[i] = f(rows[i])  # Only the holder of row i keeps stack[i].

No operand says how to split the results of the turns, or those that a gradient keeps, so XLA would
replicate them. This rule only asks that they be split as the rows are. `write_window.py` has the
plan that writes them.
"""

from collections.abc import Iterator, Sequence

from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import dataflow, shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Constraint, Rule, Site, register
from jaxmpi._jax.private import mlir

_READ, _WRITE = "stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice"


def _constraints(sites: Sequence[Site], _: Sequence[Array]) -> Iterator[Constraint]:
    """The rows may be read in blocks, by a loop further out."""
    walked = {}
    for each in (each for each in sites if each.operation.name == _READ):
        rows = each.operands[0]
        if rows.spec[0] and each.results[0].shape[0] < rows.shape[0]:
            walked[mlir.parent_of(each.operation), rows.shape[0]] = rows.spec[0]
    for each in (each for each in sites if each.operation.name == _WRITE):
        (stack,), loops = each.results, dataflow.control_flow_around(each.operation)
        axes = next(filter(None, (walked.get((loop, stack.shape[0])) for loop in loops)), None)
        is_row = each.operands[1].shape[0] == 1
        if axes and is_row and not stack.spec[0] and set(axes).isdisjoint(stack.axes):
            yield Constraint(each, shards.with_entry(stack.spec, 0, axes), is_for_room=True)


def _is_in_loop(operation: ir.Operation) -> bool:
    return bool(mlir.parent_of(operation).name == dataflow.LOOP and operation.result.type.rank)


register(
    Rule(
        (_READ, _WRITE),
        plans=lambda _: (),
        cost_in_xla=lambda _: Cost(),
        may_cover=_is_in_loop,
        constraints=_constraints,
    )
)
