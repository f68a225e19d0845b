"""Runs x.at[indices].add(values) and its kin, where all three are split over the same devices.

    before:  result = shard.at[all_gather(indices)].add(all_gather(values))  # Most are not its own.

    after:   places, given = send each index and its value to the device that holds its place
             result = shard.at[places].add(given)

If the table is the smaller, XLA instead has each device update a copy of all of it, and combines
those. A second plan does the same for indices that the devices do not divide, where XLA cannot.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import kernels, resharding, shards, stablehlo, tiles
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.indexing import (
    Access,
    Answer,
    Bring,
    access_of,
    cost_of_summing_replicated,
    in_rounds,
)
from jaxmpi._jax.operations.sharded.rule import Array, Constraint, Plan, Rule, Site, Ties, register
from jaxmpi._jax.operations.sharded.shards import Axes, Spec

_Scatter = Callable[..., jax.Array]  # lax.scatter, or one of its kin.

_SCATTERS_OF_BOOLEANS = (lax.scatter, lax.scatter_min, lax.scatter_max)
_SCATTERS: dict[_Scatter, Callable[[jax.Array, jax.Array], jax.Array]] = {
    lax.scatter_add: lax.add,
    lax.scatter: lambda _, new: new,
    lax.scatter_min: lax.min,
    lax.scatter_max: lax.max,
    lax.scatter_sub: lax.sub,
    lax.scatter_mul: lax.mul,
}
_ALL_REDUCES: dict[_Scatter, Callable[[jax.Array, Axes], jax.Array]] = {
    lax.scatter_add: lax.psum,
    lax.scatter_min: lax.pmin,
    lax.scatter_max: lax.pmax,
}
_WRITING = 6  # Nanoseconds for an index.


def _kind_of_scatter(site: Site) -> _Scatter | None:
    dtype = site.operands[0].dtype
    kinds = _SCATTERS_OF_BOOLEANS if dtype == jnp.bool_ else _SCATTERS
    return next((e for e in kinds if stablehlo.is_like(site.operation, _example(e), dtype)), None)


def combiner_of(site: Site) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """The function that it applies to the old values and the updates."""
    scatter = _kind_of_scatter(site)
    return _SCATTERS[scatter] if scatter else stablehlo.apply_own_region


def _ignores_updates(scatter: ir.Operation) -> bool:
    """The scatter of `x.at[indices].apply` does that."""
    return not list(scatter.regions[0].blocks[0].arguments[1].uses)


def _apply(
    table: jax.Array,
    places: jax.Array,
    rows: jax.Array,
    *more: lax.ScatterDimensionNumbers,
    mode: str,
) -> jax.Array:
    def function(old: jax.Array) -> jax.Array:
        return stablehlo.apply_own_region(old, old)

    return lax.scatter_apply(table, places, function, *more, update_shape=rows.shape, mode=mode)


def _plans(site: Site) -> Iterator[Plan]:
    yield from _plans_for_sending(site)
    yield from _plans_for_uneven_indices(site)


def _plans_for_sending(site: Site) -> Iterator[Plan]:
    access = access_of(site)
    scatter = _kind_of_scatter(site) or (_apply if _ignores_updates(site.operation) else None)
    if access.is_crossed and access.is_covered and scatter:
        if access.overhangs and scatter is not lax.scatter_add:
            return
        # The last of repeated indices wins a `set`, so those are split in their own order.
        usable = () if scatter is lax.scatter else access.axes
        spread = [tuple(a for a in axes if a in usable) for axes in access.indices.spec[:-1]]
        of_indices, of_rows = access.specs(spread)
        cost = access.cost_of_travel(of_indices, of_rows)
        cost += access.cost_on_one_device(access.rows.split_by(of_rows), _WRITING)
        body, of_table = functools.partial(_scatter, scatter, access, of_indices), access.table.spec
        yield Plan("sending each update", body, [of_table, of_indices, of_rows], [of_table], cost)


def _plans_for_uneven_indices(site: Site) -> Iterator[Plan]:
    """As XLA does for even ones, each device fills a table of its own, and those are combined."""
    access, scatter = access_of(site), _kind_of_scatter(site)
    is_plain = access.is_covered and not (access.table.axes or access.batched)
    if (
        is_plain
        and scatter in _ALL_REDUCES
        and access.table.dtype.kind in "iuf"
        and _is_uneven(access)
    ):
        of_indices, of_rows = access.specs(access.indices.spec[:-1])
        cost = cost_of_summing_replicated(access.table, access.indices.axes)
        cost += access.cost_on_one_device(access.rows.split_by(of_rows), _WRITING)
        body, spec = functools.partial(_by_own_tables, scatter, access), access.table.spec
        yield Plan("combining a table of each", body, [spec, of_indices, of_rows], [spec], cost)


def _is_uneven(access: Access) -> bool:
    return not tiles.are_even(access.indices.shape, access.indices.spec)


def _by_own_tables(scatter: _Scatter, access: Access, *arrays: jax.Array) -> jax.Array:
    (table, indices, rows), axes = arrays, access.indices.axes
    _, places, in_range = access.locate(indices)
    is_used = in_range & _is_given(access, access.indices.spec, indices)
    if scatter is lax.scatter_add:  # The old values count once.
        table = jnp.where(lax.axis_index(axes) == 0, table, -jnp.zeros_like(table))
    numbers = lax.ScatterDimensionNumbers(*access.local_numbers())
    places = jnp.where(is_used[:, None], places, -1)
    table = scatter(table, places, _as_list(access, rows), numbers, mode="drop")
    return _ALL_REDUCES[scatter](table, axes)


def _is_given(access: Access, spec: Spec, indices: jax.Array) -> jax.Array:
    """Says for each index of a shard whether it is no padding."""
    is_given = jnp.ones(indices.shape[:-1], bool)
    for at, axes in enumerate(spec[:-1]):
        is_given = shards.with_padding(False, is_given, at, axes, access.indices.shape[at])
    return is_given.ravel()


def _as_list(access: Access, rows: jax.Array) -> jax.Array:
    return lax.collapse(rows.transpose(access.order), 0, len(access.index_dims))


def cost_in_xla(site: Site) -> Cost:
    """It gathers the updates, or each device updates a whole table and those are combined."""
    access = access_of(site)
    axes = access.axes or tuple(a for a in access.indices.axes if a not in access.table.axes)
    table, indices, rows = access.gathered_over(axes)
    by_rows = resharding.cost_of_all([access.indices, access.rows], [indices.spec, rows.spec])
    by_rows += access.cost_on_one_device(rows, _WRITING)
    by_table = resharding.cost(access.table, table.spec) + cost_of_summing_replicated(table, axes)
    by_table += access.cost_on_one_device(access.rows, _WRITING)
    is_smaller = table.shard_bytes <= indices.shard_bytes + rows.shard_bytes
    can_combine = _kind_of_scatter(site) not in (lax.scatter, lax.scatter_sub)
    can_combine &= not _is_uneven(access)
    if not access.takes_single_rows:
        by_rows += resharding.cost_of_running_replicated([access.table], [access.table])
    return by_table if is_smaller and can_combine else by_rows


def _ties(site: Site) -> Ties:
    """Where no operand says how, the table is split over the same devices as the indices."""
    access = access_of(site)
    return () if access.axes else access.ties(tables=(0, 3))


@functools.cache
def _example(scatter: _Scatter) -> Callable[[jax.Array], jax.Array]:
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
    return lambda array: scatter(array, np.zeros((2, 1), np.int32), array, numbers)


def _scatter(scatter: _Scatter, access: Access, spec: Spec, *arrays: jax.Array) -> jax.Array:
    table, indices, rows = arrays
    device, places, in_range = access.locate(indices)
    is_used, nobody = in_range & _is_given(access, spec, indices), shards.devices(access.axes)
    rows = _as_list(access, rows)
    numbers = lax.ScatterDimensionNumbers(*access.local_numbers())
    buckets = jnp.where(is_used, device, nobody)
    (places, rows), sizes = kernels.counting_sort([places, rows], buckets, nobody + 1)

    def serve(table: jax.Array, bring: Bring, _: Answer) -> jax.Array:
        return scatter(table, bring(places, -1), bring(rows), numbers, mode="drop")

    # What reaches into the next shard is summed here, and then added there.
    longer = [size + access.overhangs.get(at, 0) for at, size in enumerate(table.shape)]
    made = in_rounds(serve, shards.resized(table, longer), sizes[:nobody], len(places), access.axes)
    for at, overhang in access.overhangs.items():
        made, halo = jnp.split(made, [table.shape[at]], at)
        halo = shards.shift(halo, access.table.spec[at], 1)
        made = made.at[(*[slice(None)] * at, slice(overhang))].add(halo)
    return made


def _split_own_tables(sites: Sequence[Site], _: Sequence[Array]) -> Iterator[Constraint]:
    """Splits the table of a scatter that only gathers read, as in the gradient of `max`."""
    for site in sites:
        access = access_of(site)
        table, axes = access.table, access.indices.axes
        users = {use.owner.operation.name for use in site.operation.result.uses}
        if (
            access.indexed
            and axes
            and not (table.axes or access.batched)
            and users == {"stablehlo.gather"}
        ):
            longest = max(access.indexed, key=table.shape.__getitem__)
            yield Constraint(site, shards.with_entry(table.spec, longest, axes), operand=0)


register(
    Rule(
        ("stablehlo.scatter",),
        _plans,
        cost_in_xla,
        may_cover=lambda scatter: len(scatter.results) == 1,
        ties=_ties,
        constraints=_split_own_tables,
    )
)
