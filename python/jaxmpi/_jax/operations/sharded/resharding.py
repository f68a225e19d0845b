"""Changes how an array is split, and says what that costs."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import jax
from jax import lax
from jax.sharding import PartitionSpec

from jaxmpi._jax.operations.sharded import costs, shards, tiles
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array
from jaxmpi._jax.operations.sharded.shards import Spec


def partition_spec(spec: Spec) -> PartitionSpec:
    return PartitionSpec(*(axes or None for axes in spec))


def needs_exchange_of_tiles(shape: Sequence[int], source: Spec, target: Spec) -> bool:
    """Whether the change is more than one of XLA's collectives, and `tiles.py` can make it."""
    pairs = list(zip(source, target, strict=True))
    only_slices = all(new[: len(old)] == old for old, new in pairs)
    only_gathers = all(old[: len(new)] == new for old, new in pairs)
    only_permutes = all(shards.devices(old) == shards.devices(new) for old, new in pairs)
    is_simple = only_slices or only_gathers or only_permutes or len(_steps(source, target)) == 2
    return not is_simple and tiles.are_even(shape, source, target)


def moved(array: jax.Array, source: Spec, target: Spec) -> jax.Array:
    """The constraints also keep a plan's specs from spreading through the program."""
    if needs_exchange_of_tiles(array.shape, source, target):
        exchange = jax.shard_map(
            functools.partial(tiles.exchange, source, target),
            in_specs=partition_spec(source),
            out_specs=partition_spec(target),
            check_vma=False,
        )
        return moved(exchange(moved(array, source, source)), target, target)
    for spec in _steps(source, target):
        array = lax.with_sharding_constraint(array, partition_spec(spec))
    return array


def cost(array: Array, target: Spec) -> Cost:
    total = Cost()
    if needs_exchange_of_tiles(array.shape, array.spec, target):
        total = tiles.cost(array, array.split_by(target))
    else:
        for before, after in itertools.pairwise(map(array.split_by, _steps(array.spec, target))):
            total = total.then(_cost_of_step(before, after))
    return 0 * total if array.is_invariant else total


def cost_of_all(arrays: Iterable[Array], targets: Iterable[Spec]) -> Cost:
    return sum(itertools.starmap(cost, zip(arrays, targets, strict=True)), Cost())


def cost_of_replicating(arrays: Iterable[Array]) -> Cost:
    """XLA gathers over all axes at once."""
    total = Cost()
    for each in arrays:
        step = _cost_of_step(each, each.replicated()) if each.axes else Cost()
        total += 0 * step if each.is_invariant else step
    return total


def cost_of_running_replicated(operands: Iterable[Array], results: Iterable[Array]) -> Cost:
    """XLA's last resort: every device gathers the operands, and keeps its part of the results."""
    cut = [each for each in results if each.axes]
    gathering = Cost(
        held=sum(e.bytes for e in cut), gathered=max((e.bytes for e in cut), default=0)
    )
    return cost_of_replicating(operands) + gathering + costs.copy(sum(e.shard_bytes for e in cut))


def without_dimension(array: Array, dim: int) -> Spec:
    """How XLA splits an array while it needs one dimension unsharded.

    It moves that dimension's axes to another one that the devices divide, and else gathers.
    """
    spec, axes = shards.with_entry(array.spec, dim, ()), array.spec[dim]
    for at, size in enumerate(array.shape):
        if at != dim and size % shards.devices(spec[at] + axes) == 0:
            return shards.with_entry(spec, at, spec[at] + axes)
    return spec


def _cost_of_step(before: Array, after: Array) -> Cost:
    if lost := tuple(each for each in before.axes if each not in after.axes):
        gather = costs.all_gather(before.shard_bytes, shards.devices(lost))
        dim = next(at for at, axes in enumerate(before.spec) if lost[0] in axes)
        # The pieces arrive one after another, which is their order only along the first dimension.
        is_in_order = math.prod(before.shard_shape[:dim]) == 1
        return gather if is_in_order else gather + costs.transpose(after.shard_bytes)
    if len(after.axes) > len(before.axes):
        return costs.copy(after.shard_bytes).holding(after.shard_bytes)
    pairs = zip(before.spec, after.spec, strict=True)
    if changed := tuple(axis for old, new in pairs for axis in old if axis not in new):
        packing = costs.copy(2 * after.shard_bytes).holding(after.shard_bytes)
        return costs.all_to_all(after.shard_bytes, shards.devices(changed)) + packing
    return costs.permute(after.shard_bytes)


def _steps(source: Spec, target: Spec) -> list[Spec]:
    return list(dict.fromkeys(_one_axis_at_a_time(source, target)))


def _one_axis_at_a_time(spec: Spec, target: Spec) -> Iterator[Spec]:
    """Given more at once, XLA may gather the whole array, or abort."""
    yield spec
    wanted = {axis: at for at, axes in enumerate(target) for axis in axes}
    held = {axis: at for at, axes in enumerate(spec) for axis in axes}
    for axis in (each for each in wanted | held if wanted.get(each) != held.get(each)):
        if axis in held:
            others = tuple(each for each in spec[held[axis]] if each != axis)
            yield shards.with_entry(spec, held[axis], (*others, axis))
            spec = shards.with_entry(spec, held[axis], others)
            if axis in wanted and (others or spec[wanted[axis]]):  # No plain all-to-all.
                yield spec
        if axis in wanted:
            spec = shards.with_entry(spec, wanted[axis], (*spec[wanted[axis]], axis))
        yield spec
    yield target
