"""Keeps an update inside its array.

    before:  dynamic_update_slice(x, row, (k, 0))
    after:   dynamic_update_slice(x, row, (clamp(0, k, len(x) - 1), 0))

JAX promises that the update writes the last row if `k` lies past the end. Where `x` is sharded
along that axis, XLA finds no device that holds row `k`, and writes nothing.
"""

import re
from collections.abc import Iterator

from jax.extend.mlir import ir

from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

_FIRST_INDEX = 2  # The array and the update come before.


def clamp_starts(module: ir.Module) -> ir.Module:
    """Takes StableHLO, and gives a copy if any update may start outside its array."""
    if not any(_unsafe_starts(module)):
        return module
    copy = mlir.copy_of(module)
    for operation, place, greatest in list(_unsafe_starts(copy)):
        mlir.clamp_operand(operation, place, 0, greatest)
    return copy


def _unsafe_starts(module: ir.Module) -> Iterator[tuple[ir.Operation, int, int]]:
    """Gives the operation, which of its operands, and the greatest value that is inside."""
    for each in mlir.operations(module, "stablehlo.dynamic_update_slice"):
        array, update = (each.operands[at].type.shape for at in range(_FIRST_INDEX))
        for place, (size, length) in enumerate(zip(array, update, strict=True), _FIRST_INDEX):
            if length < size and not _is_known_within(each.operands[place], size - length):
                yield each, place, size - length


def _is_known_within(start: Value, greatest: int) -> bool:
    if not (constant := mlir.made_by(start, "stablehlo.constant")):
        return False
    number = re.match(r"dense<(\d+)>", str(constant.attributes["value"]))
    return bool(number and int(number[1]) <= greatest)
