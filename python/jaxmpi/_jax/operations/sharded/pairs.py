"""x[:, None] - y[None], where x and y are split over the same devices.

XLA would broadcast each as it is split, and then exchange one of the large results. Here one side
stays split, and each small array that is broadcast along the other side is gathered first.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jaxmpi._jax.operations.sharded import propagation, stablehlo
from jaxmpi._jax.operations.sharded.propagation import Propagation, Split
from jaxmpi._jax.operations.sharded.rule import Array

BROADCAST = "stablehlo.broadcast_in_dim"


class _Conflict(NamedTuple):
    """Two dimensions that are both split over one axis of the mesh."""

    axis: str
    kept_size: int
    gathered_size: int
    kept_is_first: bool


def expands(broadcast: Any) -> bool:
    return 1 < math.prod(broadcast.operands[0].type.shape) < math.prod(broadcast.result.type.shape)


def _partners(broadcasts: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Those that meet in one operation, and vary along different dimensions."""
    earlier: dict[Any, Any] = {}
    for each in broadcasts:
        for use in each.result.uses:
            other = earlier.setdefault(use.owner.operation, each)
            if other.result.type.shape == each.result.type.shape and _added(other) != _added(each):
                yield other, each


def are_among(broadcasts: Iterable[Any]) -> bool:
    return any(_partners(broadcasts))


def _added(broadcast: Any) -> set[int]:
    """The dimensions along which it repeats."""
    dims, shape = stablehlo.numbers(broadcast, "broadcast_dimensions"), broadcast.result.type.shape
    sizes = dict(zip(dims, broadcast.operands[0].type.shape, strict=True))
    return {at for at, size in enumerate(shape) if sizes.get(at, 1) < size}


def _split_dims(broadcast: Any, found: Propagation) -> dict[str, int]:
    """For each axis that splits its operand, the result's dimension."""
    if broadcast not in found.splits:
        return {}
    dims = stablehlo.numbers(broadcast, "broadcast_dimensions")
    layout = found.splits[broadcast].operands[0].layout
    return {axis: at for at, axes in zip(dims, layout, strict=True) for axis in axes}


def _conflicts(broadcasts: Sequence[Any], found: Propagation) -> Iterator[_Conflict]:
    for one, other in _partners(broadcasts):
        shape, others = one.result.type.shape, _split_dims(other, found)
        for axis, at in _split_dims(one, found).items():
            first, second = sorted((at, others.get(axis, at)))
            if first == second:
                continue
            sizes = shape[first], shape[second]
            by_columns = any(_is_by_columns(a, axis, sizes) for a in found.inputs_and_outputs)
            keeps_first = sizes[0] > sizes[1] or (sizes[0] == sizes[1] and not by_columns)
            yield _Conflict(axis, max(sizes), min(sizes), keeps_first)


def _is_by_columns(array: Array, axis: str, sizes: tuple[int, int]) -> bool:
    dims = enumerate(zip(array.shape, array.layout, strict=True))
    return any(
        axis in axes and n == sizes[1] and sizes[0] in array.shape[:at] for at, (n, axes) in dims
    )


def gather_small_operands(broadcasts: Sequence[Any], found: Propagation) -> bool:
    """Whether there were any."""
    conflicts, edits = set(_conflicts(broadcasts, found)), []
    for each in broadcasts if conflicts else ():
        shape, added = each.result.type.shape, _added(each)
        moved = {
            axis: new
            for axis, at in _split_dims(each, found).items()
            for new in sorted(added)
            if _Conflict(axis, shape[new], shape[at], new < at) in conflicts
        }
        if moved:
            edits.append((each, found.splits[each], moved))
    for edit in edits:
        _gather_operand(*edit)
    return bool(edits)


def _gather_operand(broadcast: Any, split: Split, moved: dict[str, int]) -> None:
    """The result is split over those axes along the dimensions that they name."""
    mesh, (operand,), (result,) = split
    small, large = (
        tuple(tuple(axis for axis in axes if axis not in moved) for axes in each.layout)
        for each in (operand, result)
    )
    propagation.constrain_operand(broadcast, mesh, operand.layout)  # For its other users.
    propagation.constrain_operand(broadcast, mesh, small)
    large = tuple((*(a for a in moved if moved[a] == at), *axes) for at, axes in enumerate(large))
    propagation.constrain_result(broadcast, mesh, large)
