"""Keeps XLA from spoiling a neighbour of the row that `x.at[k].set(row)` writes.

    before:  x.at[k].set(row)
    after:   optimization_barrier(x).at[k].set(row)

Where `x` is sharded along that axis, a device that lacks row `k` reads its nearest row and writes
that back. It finds the row by a dynamic slice that starts outside the shard, and is clamped. If the
shard is itself a dynamic slice, as after `u.at[1:-1].add(change)`, XLA merges the two and loses the
clamp, so another row is written back. A barrier before the scatter keeps them apart.
"""

import math

from jax.extend.mlir import ir

from jaxmpi._jax.private import mlir


def protect(module: ir.Module) -> ir.Module:
    """Takes StableHLO, and gives a copy if it has such a scatter."""
    if not _at_risk(module):
        return module
    copy = mlir.copy_of(module)
    for scatter in _at_risk(copy):
        for place in range(len(scatter.results)):
            mlir.add_barrier(scatter, place)
    return copy


def _at_risk(module: ir.Module) -> list[ir.Operation]:
    return list(filter(_writes_one_row, mlir.operations(module, "stablehlo.scatter")))


def _writes_one_row(scatter: ir.Operation) -> bool:
    """The row may lie along any axis.

    For several indices XLA makes a loop, whose slices it cannot merge.
    """
    count = len(scatter.results)
    array, indices, update = (scatter.operands[at].type.shape for at in (0, count, count + 1))
    index_dims = max(0, len(indices) - 1)
    is_narrow = len(update) - index_dims < len(array) or update.count(1) > array.count(1)
    return is_narrow and math.prod(indices[:-1]) == 1
