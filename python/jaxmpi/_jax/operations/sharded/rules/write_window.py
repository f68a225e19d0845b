"""Runs x.at[a:b:c], lax.dynamic_update_slice, pad and concatenate along a sharded axis.

u.at[1:-1].set(inner)

before:  result = own_rows(all_gather(u).at[1:-1].set(all_gather(inner)))

after:   rows = own rows of `inner`, with those that this device lacks from its neighbours
         result = shard.at[its part of 1:-1].set(rows)
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import (
    affine,
    costs,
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
from jaxmpi._jax.operations.sharded.rules import scatter
from jaxmpi._jax.operations.sharded.windows import Range, Window
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

LEAST_INTERIOR = 0.75  # Of an array, for an update to count as a stencil's.
_MOST_PARTS = 64  # Of a concatenation. Each adds to the time to compile.


def _source_for(target: Window, given: Array) -> Window:
    """Along a partial dimension, what is not split yet need not be."""
    pairs = enumerate(zip(target.array.spec, given.spec, strict=True))
    spec = tuple(want * bool(have or at not in target.partial_dims) for at, (want, have) in pairs)
    return Window.all_of(given.split_by(spec))


def _cost_of_gathering(site: Site, window: Window) -> Cost:
    """XLA gathers along the window's partial dimensions, and slices the result again."""
    gathered = window.array.split_by(window.uncrossed_spec)
    cost = resharding.cost(site.operands[0], gathered.spec) + costs.copy(gathered.shard_bytes)
    return cost.holding(gathered.shard_bytes) + Cost(gathered=gathered.shard_bytes)


def _ties_for(window: Window, result: int, update: int, dims: dict[int, int]) -> Ties:
    """`dims` gives the update's dimensions for the window's."""
    tied = windows.dims_to_tie(window, window.array.spec)
    return tuple(
        ((0, at), (result, at), *[(update, dims.get(at, 0))] * (at in tied and at in dims))
        for at in range(len(window.shape))
    )


def _writes_sharded_interior(site: Site) -> bool:
    """`jnp.zeros_like(u).at[1:-1].set(u[2:] - u[:-2])` does that, and XLA replicates its result."""
    update = site.operands[2 if site.operation.name == "stablehlo.scatter" else 1]
    (result,) = site.results
    is_interior = len(update.shape) == len(result.shape) and all(
        LEAST_INTERIOR * size <= rows <= size
        for rows, size in zip(update.shape, result.shape, strict=True)
    )
    return is_interior and bool(update.axes) and not result.axes


# lax.dynamic_update_slice


def _window_of_update(site: Site) -> Window:
    _, _, *starts = site.operation.operands
    return windows.at_starts(site.results[0], site.operands[1].shape, map(affine.number, starts))


def _plans_for_update(site: Site) -> Iterator[Plan]:
    target = _window_of_update(site)
    if target.crossed_axes:
        source, spec = _source_for(target, site.operands[1]), target.array.spec
        operands = [spec, source.array.spec, *[()] * len(spec)]
        body, cost = functools.partial(_update, source, target), window_copies.cost(source, target)
        yield Plan(f"writing the window {target}", body, operands, [spec], cost)


def _update(source: Window, target: Window, *operands: jax.Array) -> jax.Array:
    shard, update, *starts = operands
    return window_copies.write(source, target.starting_at(starts), update, shard)


def _cost_of_update_in_xla(site: Site) -> Cost:
    window, update = _window_of_update(site), site.operands[1]
    cost = resharding.cost_of_replicating([update])
    lengths = window.array.shard_shape
    split = [at for at in window.partial_dims if window.array.spec[at]]
    if all(window.ranges[at].is_in_one_shard(lengths[at]) for at in split):
        # It writes into a copy of the shard, and then selects that or the old one.
        return cost + costs.copy(window.array.shard_bytes)
    return cost + _cost_of_gathering(site, window)


def _ties_of_update(site: Site) -> Ties:
    window = _window_of_update(site)
    return _ties_for(window, len(site.operands), 1, {at: at for at in range(len(window.shape))})


# x.at[a:b]


def _window_of_scatter(site: Site) -> IndexWindow | None:
    access = indexing.access_of(site)._replace(table=site.results[0])
    return index_windows.find(access, site.operation.operands[1])


def _plans_for_scatter(site: Site) -> Iterator[Plan]:
    found = _window_of_scatter(site)
    if found and found.window.crossed_axes:
        source, spec = _source_for(found.window, found.rows), found.window.array.spec
        operands = [spec, found.spec_of_indices(), found.spec_of_rows(source.array.spec)]
        body = functools.partial(_scatter, found, source, scatter.combiner_of(site))
        cost = window_copies.cost(source, found.window, combines=True)
        name = f"writing the window {found.window}{found.order}"
        yield Plan(name, body, operands, [spec], cost)


def _scatter(
    found: IndexWindow, source: Window, combine: window_copies.Combine, *all: jax.Array
) -> jax.Array:
    """A window that reaches outside the array is dropped."""
    shard, indices, rows = all
    starts = found.starts(indices)
    target = found.window.starting_at(starts)
    triples = zip(found.window.ranges, target.ranges, starts, strict=True)
    are_inside = [new.start == given for old, new, given in triples if old.start is None]

    def if_inside(old: jax.Array, new: jax.Array) -> jax.Array:
        return jnp.where(jnp.array(are_inside, bool).all(), combine(old, new), old)

    return window_copies.write(source, target, found.from_rows(rows), shard, if_inside)


def _cost_of_scatter_in_xla(site: Site) -> Cost:
    found = _window_of_scatter(site)
    assert found
    if found.access.takes_single_rows and (found.is_strided or found.window.crossed_axes):
        return scatter.cost_in_xla(site)
    return resharding.cost_of_replicating(site.operands[1:]) + _cost_of_gathering(
        site, found.window
    )


def _ties_of_scatter(site: Site) -> Ties:
    found = _window_of_scatter(site)
    return _ties_for(found.window, 3, 2, found.row_dims) if found else ()


# lax.pad


def _window_of_pad(site: Site) -> Window:
    names = "edge_padding_low", "interior_padding"
    starts, gaps = (mlir.numbers(site.operation, each) for each in names)
    strides = [each + 1 for each in gaps]
    return Window(site.results[0], tuple(map(Range, starts, site.operands[0].shape, strides)))


def _plans_for_pad(site: Site) -> Iterator[Plan]:
    target = _window_of_pad(site)
    source = _source_for(target, site.operands[0])
    body, operands = functools.partial(_pad, source, target), [source.array.spec, ()]
    if target.crossed_axes:
        cost = window_copies.cost(source, target)
        yield Plan(f"writing the window {target}", body, operands, [target.array.spec], cost)


def _pad(source: Window, target: Window, shard: jax.Array, value: jax.Array) -> jax.Array:
    return window_copies.write(source, target, shard, jnp.full(target.array.shard_shape, value))


def _cost_of_pad_in_xla(site: Site) -> Cost:
    """It exchanges halos if the operand is split, and is long enough to give each device a row.
    Else it pads all of it on each device."""
    (array, _), (result,), window = site.operands, site.results, _window_of_pad(site)

    def is_replicated(at: int) -> bool:
        return (
            array.shape[at] < shards.devices(result.spec[at]) or array.spec[at] != result.spec[at]
        )

    if any(is_replicated(at) for at in window.partial_dims if result.spec[at]):
        return _cost_of_gathering(site, window)
    return Cost()


def _is_mostly_padding(pad: ir.Operation) -> bool:
    """The gradient of `x[0]` is. A pad that cuts, or only spreads its operand out, is not."""
    ends = (mlir.numbers(pad, f"edge_padding_{each}") for each in ("low", "high"))
    triples = list(zip(pad.result.type.shape, *ends, strict=True))
    cuts = any(min(low, high) < 0 for _, low, high in triples)
    return not cuts and any(2 * (low + high) > size for size, low, high in triples)


# lax.concatenate


def _plans_for_concatenation(site: Site) -> Iterator[Plan]:
    (result,), dim = site.results, mlir.number(site.operation, "dimension")
    if not (result.spec[dim] and any(each.axes for each in site.operands)):
        return
    sizes, whole = [each.shape[dim] for each in site.operands], Window.all_of(result)
    ranges = map(Range, itertools.accumulate(sizes, initial=0), sizes)
    targets = [Window(result, shards.with_entry(whole.ranges, dim, each)) for each in ranges]
    sources = list(map(_source_for, targets, site.operands))
    cost = functools.reduce(Cost.then, map(window_copies.cost, sources, targets))
    body = functools.partial(_concatenate, sources, targets)
    yield Plan("writing each part", body, [e.array.spec for e in sources], [result.spec], cost)


def _concatenate(
    sources: Sequence[Window], targets: Sequence[Window], *parts: jax.Array
) -> jax.Array:
    """The longest part comes first, as the others can then be written in place."""
    made = jnp.zeros(targets[0].array.shard_shape, parts[0].dtype)
    triples = sorted(zip(sources, targets, parts, strict=True), key=lambda e: -e[0].array.size)
    for at, (source, target, part) in enumerate(triples):
        made = window_copies.write(source, target, part, made, is_blank=not at)
    return made


def _cost_of_concatenation_in_xla(site: Site) -> Cost:
    (result,), dim = site.results, mlir.number(site.operation, "dimension")
    made = result.split_by(resharding.without_dimension(result, dim))
    cost = resharding.cost_of_all(site.operands, [made.spec] * len(site.operands))
    cost += costs.copy(made.shard_bytes).holding(made.shard_bytes)
    cost += Cost(gathered=made.shard_bytes * (made.axes != result.axes))
    return cost + resharding.cost(made, result.spec)


def _ties_of_concatenation(site: Site) -> Ties:
    """Shardy leaves the result replicated if one part is a replicated argument, however short."""
    (result,), dim = site.results, mlir.number(site.operation, "dimension")
    longest = max(each.shape[dim] for each in site.operands)
    long = [at for at, each in enumerate(site.operands) if 2 * each.shape[dim] >= longest]
    all = range(len(site.operands))
    return tuple(
        ((len(all), at), *((each, at) for each in (long if at == dim else all)))
        for at in range(len(result.shape))
    )


def _is_plain_concatenation(concatenation: ir.Operation) -> bool:
    users = (use.owner.operation for use in concatenation.result.uses)
    is_roll = rotations.is_rotation(concatenation) or all(map(rotations.is_traced_roll, users))
    return len(concatenation.operands) <= _MOST_PARTS and not is_roll


def fixed_window(site: Site) -> tuple[Window, Value] | None:
    """Gives the window of an update whose place is known, and the value that has just its shape."""
    operation = site.operation
    if operation.name == "stablehlo.dynamic_update_slice":
        window, value = _window_of_update(site), operation.operands[1]
    elif operation.name == "stablehlo.scatter" and (found := _window_of_scatter(site)):
        window, value = found.window, operation.operands[2]
        if found.row_dims != {at: at for at in range(len(window.shape))} or len(site.results) > 1:
            return None
    else:
        return None
    is_fixed = all(each.start is not None and each.stride == 1 for each in window.ranges)
    fits = tuple(value.type.shape) == window.shape
    return (window, value) if is_fixed and fits and window.crossed_axes else None


register(
    Rule(
        ("stablehlo.dynamic_update_slice",),
        _plans_for_update,
        _cost_of_update_in_xla,
        ties=_ties_of_update,
        ties_save_time=_writes_sharded_interior,
    )
)
register(
    Rule(
        ("stablehlo.scatter",),
        _plans_for_scatter,
        _cost_of_scatter_in_xla,
        may_cover=lambda scatter: len(scatter.results) == 1,
        ties=_ties_of_scatter,
        ties_save_time=_writes_sharded_interior,
    )
)
register(Rule(("stablehlo.pad",), _plans_for_pad, _cost_of_pad_in_xla, _is_mostly_padding))
register(
    Rule(
        ("stablehlo.concatenate",),
        _plans_for_concatenation,
        _cost_of_concatenation_in_xla,
        _is_plain_concatenation,
        ties=_ties_of_concatenation,
    )
)
