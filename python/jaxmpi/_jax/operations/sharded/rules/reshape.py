"""Runs a reshape that moves the ends of the shards.

    x.reshape(100, 512)  # On 8 devices, as lax.map does for 100 batches.

    before:  each device has 12.5 rows' elements, and gets a neighbour's too, to hold 25 rows
    after:   each device holds 13 rows, and gets only the elements that it lacks of those

XLA keeps an array split only as far as its shards stay the same, which here is in 4 parts. For
`x.T.ravel()` it gathers all. Here the result is split along its first dimension, unevenly if need
be, and the elements at the ends of the shards move to the neighbours.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import (
    costs,
    dataflow,
    resharding,
    shards,
    window_copies,
)
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, Ties, register
from jaxmpi._jax.operations.sharded.shards import Axes, Spec
from jaxmpi._jax.operations.sharded.windows import Range, Window


class _Group(NamedTuple):
    """Dimensions of the operand and of the result that hold the same elements."""

    old: list[int]
    new: list[int]


def _groups(operation: ir.Operation) -> list[_Group]:
    """Dimensions of size 1 are in none."""
    old, new = operation.operands[0].type.shape, operation.result.type.shape
    left, right = ([at for at, size in enumerate(each) if size > 1] for each in (old, new))
    groups = []
    while left:
        group = _Group([left.pop(0)], [right.pop(0)])
        while excess := _size(old, group.old) - _size(new, group.new):
            (group.new if excess > 0 else group.old).append((right if excess > 0 else left).pop(0))
        groups.append(group)
    return groups


def _size(shape: Sequence[int], dims: list[int]) -> int:
    return math.prod(shape[at] for at in dims)


def _axes_of(array: Array, dims: list[int]) -> Axes:
    return tuple(axis for at in dims for axis in array.spec[at])


def _keeps_shards(site: Site, group: _Group) -> bool:
    """Whether XLA can split the result so that each device keeps its elements."""
    (array,), (result,) = site.operands, site.results
    left = shards.devices(array.spec[group.old[0]])
    if len(group.old) == len(group.new) == 1:
        return True
    if _axes_of(array, group.old[1:]) or array.shape[group.old[0]] % left:
        return False
    for size in (result.shape[at] for at in group.new):
        if size % left == 0 or left % size:
            return size % left == 0
        left //= size
    return True


def _is_scanned(site: Site, group: _Group) -> bool:
    """Whether a loop takes the result, which XLA would split over parts of a mesh's axis."""
    users = {use.owner.operation.name for use in site.operation.result.uses}
    devices = shards.devices(_axes_of(site.operands[0], group.old))
    is_taken = bool(users & {dataflow.LOOP, "stablehlo.dynamic_slice"})
    return is_taken and site.results[0].shape[group.new[0]] % devices > 0


def _needs_moves(site: Site) -> bool:
    def needs(group: _Group) -> bool:
        (array,), (result,) = site.operands, site.results
        shortest = min(array.shape[group.old[0]], result.shape[group.new[0]])
        is_long = shortest >= shards.devices(_axes_of(array, group.old))  # Or padding takes all.
        return (is_long and not _keeps_shards(site, group)) or _is_scanned(site, group)

    return any(map(needs, _groups(site.operation)))


def _ties(site: Site) -> Ties:
    (array,) = site.operands

    def tie(group: _Group) -> tuple[tuple[int, int], ...]:
        split = max(group.old, key=lambda at: shards.devices(array.spec[at]))
        return (0, split), (1, group.new[0])

    return tuple(map(tie, _groups(site.operation))) if _needs_moves(site) else ()


def _flat(array: Array, groups: list[list[int]]) -> Window:
    """Gives a window with one dimension for each group.

    The padding of the shards lies past the window's end.
    """
    spec = tuple(array.spec[dims[0]] for dims in groups)
    lengths = [_size(array.shard_shape, dims) for dims in groups]
    shape = tuple(length * shards.devices(axes) for length, axes in zip(lengths, spec, strict=True))
    ranges = tuple(Range(0, _size(array.shape, dims)) for dims in groups)
    return Window(Array(shape, array.dtype, spec), ranges)


def _split_by_first(array: Array, groups: list[list[int]], axes: list[Axes]) -> Array:
    firsts = {dims[0]: each for dims, each in zip(groups, axes, strict=True)}
    spec: Spec = tuple(firsts.get(at, ()) for at in range(len(array.shape)))
    return array.split_by(spec)


def _plans(site: Site) -> Iterator[Plan]:
    groups = _groups(site.operation)
    olds, news = [each.old for each in groups], [each.new for each in groups]
    axes = [_axes_of(site.operands[0], each) for each in olds]
    if not (_needs_moves(site) and site.results[0].axes):
        return
    array = _split_by_first(site.operands[0], olds, axes)
    result = _split_by_first(site.results[0], news, axes)
    source, target = _flat(array, olds), _flat(result, news)
    body = functools.partial(_reshape, source, target, result.shard_shape)
    cost = window_copies.cost(source, target)
    yield Plan("moving the ends of the shards", body, [array.spec], [result.spec], cost)


def _reshape(source: Window, target: Window, shape: tuple[int, ...], shard: jax.Array) -> jax.Array:
    blank = jnp.zeros(target.array.shard_shape, shard.dtype)
    flat = shard.reshape(source.array.shard_shape)
    return window_copies.write(source, target, flat, blank, is_blank=True).reshape(shape)


def _cost_in_xla(site: Site) -> Cost:
    """It exchanges halos if one dimension is cut up or several are joined, and else gathers."""
    (array,), (result,) = site.operands, site.results

    def is_simple(group: _Group) -> bool:
        old, new = array.shape[group.old[0]], result.shape[group.new[0]]
        is_alike = array.spec[group.old[0]] == result.spec[group.new[0]] == array.axes
        return not _axes_of(array, group.old) or (is_alike and max(old, new) % min(old, new) == 0)

    if all(map(is_simple, _groups(site.operation))):
        return costs.copy(result.shard_bytes)
    return resharding.cost_of_running_replicated(site.operands, site.results)


def _joins_or_cuts(reshape: ir.Operation) -> bool:
    return any(len(each.old) + len(each.new) > 2 for each in _groups(reshape))


register(Rule(("stablehlo.reshape",), _plans, _cost_in_xla, _joins_or_cuts, ties=_ties))
