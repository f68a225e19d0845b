"""Keeps XLA from aborting on a scatter.

    before:  x.at[indices].add(1)  # The indices are int64.
    after:   x.at[int32(clip(indices, -1, 2**31 - 1))].add(1)

If the devices do not divide a scatter's indices, XLA pads them with an int32, and ends the process
if they have another type. So they are converted first. An index that was out of range still is.
"""

from jax.extend.mlir import ir

from jaxmpi._jax.private import mlir

_GREATEST = 2**31 - 1


def narrow_indices(module: ir.Module, devices: int) -> ir.Module:
    """Takes StableHLO, and gives a copy if XLA might abort on it."""
    if not _at_risk(module, devices):
        return module
    copy = mlir.copy_of(module)
    for scatter in _at_risk(copy, devices):
        place = len(scatter.results)  # The indices come after the arrays that are updated.
        mlir.clamp_operand(scatter, place, -1, _GREATEST)
        mlir.convert_operand_to_int32(scatter, place)
    return copy


def _at_risk(module: ir.Module, devices: int) -> list[ir.Operation]:
    found = []
    for scatter in mlir.operations(module, "stablehlo.scatter"):
        array, indices = (scatter.operands[at].type for at in (0, len(scatter.results)))
        may_be_uneven = any(size % devices for size in indices.shape[:-1])
        fits = all(size <= _GREATEST for size in array.shape)
        if may_be_uneven and fits and str(indices.element_type) != "i32":
            found.append(scatter)
    return found
