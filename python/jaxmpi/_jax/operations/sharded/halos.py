"""What XLA's own slices, pads and concatenations cost along a sharded dimension."""

from collections.abc import Sequence
from typing import Any

from jaxmpi._jax.operations.sharded import costs, resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array


def cost(array: Array, result: Array, starts: Sequence[float], steps: Sequence[float]) -> Cost:
    """Row j of the result is to be row `start + step * j` of the array, along each dimension.

    XLA gives all devices the same halos, as wide as any one needs them. So for `x[: len(x) // 2]`
    each device gets half of the array.
    """
    total, size = Cost(), float(array.shard_bytes)
    for dim, (start, step, axes) in enumerate(zip(starts, steps, array.spec, strict=True)):
        if not axes or (start, step, array.shape[dim]) == (0, 1, result.shape[dim]):
            continue
        devices, length = shards.devices(axes), array.shard_shape[dim]
        wanted = shards.length(result.shape[dim], axes)
        if result.shape[dim] < devices:  # It leaves out the devices that have nothing to do.
            devices = result.shape[dim] + 1
            if start % length + step * (result.shape[dim] - 1) < length and devices <= 3:
                total += costs.permute(size / length * result.shape[dim])
                continue
        drift = (devices - 1) * (wanted * step - length)
        first, end = start + min(0, drift), start + max(0, drift) + (wanted - 1) * step + 1
        if end - first >= shards.devices(axes) * length and max(-first, end - length) > length:
            return resharding.cost_of_running_whole([array], [result])
        own = max(0, min(end, length) - max(first, 0))
        halo, rows = (end - first - own) * size / length, end - first
        total += Cost(held=halo, moved=halo, messages=1 + (rows - own) // length if halo else 0)
        size *= rows / length
        total += Cost(gathered=size * (rows > 2 * length))
    return total + costs.copy(size)


def is_rotation(concatenation: Any) -> bool:
    """Whether XLA takes it for a `roll`, or for a `pad` that wraps. It then moves only halos."""
    if concatenation.name != "stablehlo.concatenate" or len(concatenation.operands) not in (2, 3):
        return False
    first, *middle, last = concatenation.operands
    slices = list(map(stablehlo.maker_of, (first, last)))
    if not all(each and each.name == "stablehlo.slice" for each in slices):
        return False
    array, dim = slices[0].operands[0], concatenation.attributes["dimension"].value
    if array != slices[1].operands[0] or any(
        stablehlo.numbers(each, "strides")[dim] > 1 for each in slices
    ):
        return False
    if middle:
        return bool(middle[0] == array)
    start = stablehlo.numbers(slices[0], "start_indices")[dim]
    end = stablehlo.numbers(slices[1], "limit_indices")[dim]
    return array.type == concatenation.results[0].type and start == end
