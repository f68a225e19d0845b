"""Runs x[a:b:c], x[k] and lax.dynamic_slice along a sharded axis.

    before:  result = all_gather(shard)[k : k + 512]
    after:   result = all_reduce(the rows of k : k + 512 that this shard has, and else zeros)

Only the 512 rows move. If the result is sharded, each of them goes just to the device that holds it
there, and nothing is summed.
"""

import functools
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import (
    affine,
    costs,
    dataflow,
    index_windows,
    indexing,
    resharding,
    rotations,
    shards,
    window_copies,
    windows,
)
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.index_windows import IndexWindow
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, Ties, register
from jaxmpi._jax.operations.sharded.rules import gather
from jaxmpi._jax.operations.sharded.shards import Spec
from jaxmpi._jax.operations.sharded.windows import Range, Window
from jaxmpi._jax.private import mlir


class _Way(NamedTuple):
    name: str
    result: Array  # With the window's dimensions, and split as this way leaves it.
    cost: Cost
    read: Callable[..., jax.Array]  # It takes the shard, and a start for each dimension.
    allows_own_starts: bool = False


def _ways(
    site: Site, window: Window, wanted: Spec, may_split: Container[int] | None = None
) -> Iterator[_Way]:
    """`wanted` is the result's spec, and `may_split` has the dimensions that the result has."""
    if not window.crossed_axes:
        return
    array, shared = window.array, window.uncrossed_spec
    split = tuple(
        axes * (may_split is None or at in may_split) for at, axes in enumerate(array.spec)
    )
    if _may_differ_by_rank(site, window, wanted):
        result = Array(window.shape, array.dtype, shared)
        cost = window_copies.cost(window, Window.all_of(result))
        cost += costs.all_gather(8, shards.devices(window.crossed_axes))
        cost += costs.copy(result.shard_bytes).holding(result.shard_bytes)
        read = functools.partial(_read_own, window, result)
        yield _Way(f"sharing each device's window {window}", result, cost, read, True)
        return
    for spec, verb in {split: "moving", shared: "sharing"}.items():
        result = Array(window.shape, array.dtype, spec)
        cost, read = (
            window_copies.cost(window, Window.all_of(result)),
            functools.partial(_read, window, result),
        )
        yield _Way(f"{verb} the window {window}", result, cost, read)


def _may_differ_by_rank(site: Site, window: Window, wanted: Spec) -> bool:
    """A script may have each rank read its own rows, as in `x[rank * n : rank * n + n]`.

    In a loop that is refused, as looking for it would slow down each turn.
    """
    around = {each.name for each in dataflow.control_flow_around(site.operation)}
    is_replicated = not any(wanted[at] for at in window.partial_dims)
    is_unknown = any(each.start is None for each in window.ranges)
    return is_replicated and is_unknown and dataflow.LOOP not in around


def _read(window: Window, result: Array, shard: jax.Array, *starts: jax.Array) -> jax.Array:
    return window_copies.read(window.starting_at(starts) if starts else window, result, shard)


def _read_own(window: Window, result: Array, shard: jax.Array, *starts: jax.Array) -> jax.Array:
    """If the devices ask for different windows, they read each one in turn."""
    axes, mesh = window.crossed_axes, jax.sharding.get_abstract_mesh()
    own = [each.start for each in window.starting_at(starts).ranges]
    all = lax.all_gather(jnp.array(own, jnp.int64), axes)
    others = tuple(each for each in mesh.axis_names if each not in axes)
    differ = lax.pmax((all != all[0]).any().astype(jnp.int32), others) > 0

    def step(turn: jax.Array, made: jax.Array) -> jax.Array:
        is_own = ~differ | (turn == lax.axis_index(axes))
        return jnp.where(is_own, _read(window, result, shard, *all[turn]), made)

    blank = jnp.zeros(result.shard_shape, shard.dtype)
    last: jax.Array = lax.fori_loop(0, jnp.where(differ, len(all), 1), step, blank)
    return last


def _plans_for(site: Site, window: Window) -> Iterator[Plan]:
    operands = [each.spec for each in site.operands]
    for way in _ways(site, window, site.results[0].spec):
        own = range(1, len(operands)) if way.allows_own_starts else ()
        yield Plan(way.name, way.read, operands, [way.result.spec], way.cost, own_operands=own)


def _window_of_slice(site: Site) -> Window:
    starts, strides = (mlir.numbers(site.operation, e) for e in ("start_indices", "strides"))
    return Window(site.operands[0], tuple(map(Range, starts, site.results[0].shape, strides)))


def _plans_for_slice(site: Site) -> Iterator[Plan]:
    """XLA exchanges halos too, which does well unless one shard goes to many devices."""
    window = _window_of_slice(site)
    # It builds an invalid program for some strided slices that have fewer rows than devices.
    pairs = zip(window.ranges, window.array.spec, strict=True)
    may_fail = any(each.stride > 1 and each.rows < shards.devices(axes) for each, axes in pairs)
    if may_fail or _receivers_of_a_shard(window) > 2:
        yield from (each._replace(avoids_failure=may_fail) for each in _plans_for(site, window))


def _receivers_of_a_shard(window: Window) -> int:
    triples = zip(window.ranges, window.array.spec, window.array.shard_shape, strict=True)
    return max(
        min(
            each.rows,
            shards.devices(axes),
            length // (shards.length(each.rows, axes) * each.stride),
        )
        for each, axes, length in triples
    )


def _cost_of_slice_in_xla(site: Site) -> Cost:
    """It takes a permute for each receiver. If there are fewer rows than devices, and they lie in
    two shards, each of those carries half a shard."""
    (array,), (result,), window = site.operands, site.results, _window_of_slice(site)
    made = result.split_by(array.spec)
    triples = zip(window.ranges, array.spec, array.shard_shape, strict=True)
    is_wasteful = any(
        each.rows < shards.devices(axes) and not each.is_in_one_shard(length)
        for each, axes, length in triples
    )
    size = array.shard_bytes / 2 if is_wasteful else made.shard_bytes
    count = _receivers_of_a_shard(window)
    cost = (count * costs.permute(size)).holding(count * size)
    return cost + Cost(gathered=cost.held) + resharding.cost(made, result.spec)


def _is_plain_slice(slice: ir.Operation) -> bool:
    return not all(rotations.is_rotation(use.owner.operation) for use in slice.result.uses)


def _window_of_dynamic_slice(site: Site) -> Window:
    _, *starts = site.operation.operands
    return windows.at_starts(site.operands[0], site.results[0].shape, map(affine.number, starts))


def _plans_for_dynamic_slice(site: Site) -> Iterator[Plan]:
    return _plans_for(site, _window_of_dynamic_slice(site))


def _cost_of_dynamic_slice_in_xla(site: Site) -> Cost:
    (result,), window = site.results, _window_of_dynamic_slice(site)
    if any(result.spec[at] for at in window.partial_dims):
        return resharding.cost_of_running_replicated([window.array], [result])
    return resharding.cost(window.array, result.spec) + costs.copy(result.shard_bytes)


def ties_of_dynamic_slice(site: Site) -> Ties:
    window, result = _window_of_dynamic_slice(site), len(site.operands)
    tied = windows.dims_to_tie(window, site.results[0].spec)
    return tuple(((0, at), (result, at)) for at in tied)


def _window_of_gather(site: Site) -> IndexWindow | None:
    return index_windows.find(indexing.access_of(site), site.operation.operands[1])


def _plans_for_gather(site: Site) -> Iterator[Plan]:
    if not (found := _window_of_gather(site)):
        return
    operands = [found.window.array.spec, found.spec_of_indices()]
    for way in _ways(site, found.window, found.rows.spec, found.row_dims):
        body, results = (
            functools.partial(_gather, found, way),
            [found.spec_of_rows(way.result.spec)],
        )
        yield Plan(
            way.name + found.order,
            body,
            operands,
            results,
            way.cost,
            own_operands=[1] * way.allows_own_starts,
        )


def _gather(found: IndexWindow, way: _Way, shard: jax.Array, indices: jax.Array) -> jax.Array:
    return found.to_rows(way.read(shard, *found.starts(indices)))


def _cost_of_gather_in_xla(site: Site) -> Cost:
    found = _window_of_gather(site)
    assert found
    if found.access.takes_single_rows:
        return gather.cost_in_xla(site)
    gather_of_table = resharding.cost(found.window.array, found.window.uncrossed_spec)
    return gather_of_table + costs.copy(site.results[0].shard_bytes)


def _ties_of_gather(site: Site) -> Ties:
    if not (found := _window_of_gather(site)):
        return ()
    tied = windows.dims_to_tie(found.window, found.rows.spec)
    return tuple(((0, at), (2, found.row_dims[at])) for at in tied if at in found.row_dims)


register(Rule(("stablehlo.slice",), _plans_for_slice, _cost_of_slice_in_xla, _is_plain_slice))
register(
    Rule(
        ("stablehlo.dynamic_slice",),
        _plans_for_dynamic_slice,
        _cost_of_dynamic_slice_in_xla,
        may_cover=lambda slice: not rotations.is_traced_roll(slice),
        ties=ties_of_dynamic_slice,
    )
)
register(
    Rule(("stablehlo.gather",), _plans_for_gather, _cost_of_gather_in_xla, ties=_ties_of_gather)
)
