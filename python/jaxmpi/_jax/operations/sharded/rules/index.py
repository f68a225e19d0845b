"""x[indices] and x.at[indices]. Each index goes to the device that holds its element.

A device takes a bounded number of indices in a round, so skewed ones cost time and no memory. It
takes them in the order of their senders, so repeated ones act in the same order as on one device.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxlib.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import costs, kernels, resharding, shards, stablehlo
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Constraint, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes, Spec

_GATHER = "stablehlo.gather"
_SCATTERS_OF_BOOLEANS = (lax.scatter, lax.scatter_min, lax.scatter_max)
_SCATTERS = (lax.scatter_add, *_SCATTERS_OF_BOOLEANS, lax.scatter_sub, lax.scatter_mul)
_SPARE = 1 / 16  # Of a round's room, so that evenly spread indices take one round.
_NEVER = 2.0**60  # The bytes and the seconds of a way that does not work.
_CACHE_BYTES = 4 << 20
_READING, _WRITING, _SORTING = 1, 3, 8  # Nanoseconds for an index.


class _Access(NamedTuple):
    """What a gather and a scatter have in common. Rows are what is read or written."""

    table: Array
    indices: Array
    rows: Array
    vector_dim: int  # The indices' dimension along which the entries of one index lie.
    row_dims: Sequence[int]  # The rows' dimensions that are the table's.
    dropped: Sequence[int]  # The table's dimensions that the rows lack.
    indexed: Sequence[int]  # The table's dimension for each entry of an index.
    batched: dict[int, int]  # The indices' dimension, for those of the table that vmap added.

    @property
    def kept(self) -> list[int]:
        return [at for at in range(len(self.table.shape)) if at not in self.dropped]

    @property
    def window(self) -> list[int]:
        sizes = {at: self.rows.shape[dim] for at, dim in zip(self.kept, self.row_dims, strict=True)}
        return [sizes.get(at, 1) for at in range(len(self.table.shape))]

    @property
    def local_window(self) -> tuple[int, ...]:
        return shards.local_shape(self.window, self.table.spec)

    @property
    def axes(self) -> Axes:
        """The indices travel among the devices along these."""
        return tuple(axis for at in self.indexed for axis in self.table.spec[at])

    @property
    def order(self) -> list[int]:
        """Of the rows' dimensions, with those of the indices first."""
        others = [at for at in range(len(self.rows.shape)) if at not in self.row_dims]
        return [*others, *self.row_dims]

    @property
    def is_crossed(self) -> bool:
        """Whether the table and the indices are split over the same devices."""
        return not set(self.axes).isdisjoint(itertools.chain(*self.indices.spec, *self.rows.spec))

    @property
    def is_covered(self) -> bool:
        windows = zip(self.window, self.table.shape, self.table.spec, strict=True)
        return (
            shards.devices(self.axes) < kernels.MOST_BUCKETS
            and self.vector_dim == len(self.indices.shape) - 1 > 0
            and (self.vector_dim > len(self.batched) or not self.axes)
            and all(
                not axes or size == (1 if at in (*self.indexed, *self.batched) else whole)
                for at, (size, whole, axes) in enumerate(windows)
            )
        )

    def gathered_over(self, axes: Axes) -> list[Array]:
        """The table, the indices and the rows."""
        return [
            each.split_by(tuple(tuple(a for a in own if a not in axes) for own in each.spec))
            for each in (self.table, self.indices, self.rows)
        ]

    def specs(self, spread: Iterable[Axes]) -> tuple[Spec, Spec]:
        """Of the indices and the rows. The indices are `spread`, and further over all of `axes`."""
        table, shape = self.table.spec, self.indices.shape[:-1]
        taken = {a for at, axes in enumerate(table) if at not in self.indexed for a in axes}
        given = [tuple(axis for axis in axes if axis not in taken) for axes in spread]
        for at, dim in self.batched.items():
            given[dim] = table[at]
        left = tuple(each for each in self.axes if each not in itertools.chain(*given))
        free = [at for at in range(len(shape)) if at not in self.batched.values()]
        given[max(free, key=lambda at: min(shape[at], shards.devices(left)), default=0)] += left
        of_rows = [*given, *(() if at in self.indexed else table[at] for at in self.kept)]
        return (*given, ()), tuple(of_rows[at] for at in np.argsort(self.order))

    def locate(self, indices: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """For each index, clamped: its device, its place there, and whether it was in range."""
        shape = shards.local_shape(self.table.shape, self.table.spec)
        dtype = jnp.int32 if max(self.table.shape) < 2**31 else jnp.int64
        if not jnp.can_cast(indices.dtype, dtype):
            indices = jnp.clip(indices, max(np.iinfo(indices.dtype).min, -1), np.iinfo(dtype).max)
        indices = indices.astype(dtype)
        device, places, in_range = jnp.zeros_like(indices[..., 0]), [], jnp.array(True)
        for entry, at in enumerate(self.indexed):
            place = jnp.clip(indices[..., entry], 0, self.table.shape[at] - self.window[at])
            in_range &= place == indices[..., entry]
            if axes := self.table.spec[at]:
                device = device * shards.devices(axes) + lax.div(place, place.dtype.type(shape[at]))
                place = lax.rem(place, place.dtype.type(shape[at]))
            places.append(place)
        places += [
            lax.broadcasted_iota(indices.dtype, device.shape, d) for d in self.batched.values()
        ]
        return device.ravel(), jnp.stack(places, -1).reshape(device.size, -1), in_range.ravel()

    def cost_on_one_device(self, rows: Array, nanoseconds_each: float) -> Cost:
        """Of reading or writing a shard of these rows. A large table does not stay in the cache."""
        count = math.prod(rows.shard_shape[at] for at in self.order[: len(self.indices.shape) - 1])
        misses = 3 * (self.table.bytes > _CACHE_BYTES)
        return costs.nanoseconds(count * (nanoseconds_each + misses)) + costs.copy(rows.shard_bytes)

    def cost_of_travel(self, of_indices: Spec, of_rows: Spec) -> Cost:
        """Of sorting the indices by device, and of sending them and their rows."""
        count = math.prod(self.indices.split_by(of_indices).shard_shape[:-1])
        places, rows = 4 * count * len(self.local_numbers()[2]), self.rows.split_by(of_rows)
        devices = shards.devices(self.axes)
        cost = costs.nanoseconds(_SORTING * count + 20_000) + 6 * costs.all_to_all(8, devices)
        cost += costs.all_to_all(places + rows.shard_bytes, devices) + costs.copy(rows.shard_bytes)
        return cost.holding((2 + _SPARE) * (rows.shard_bytes + places))

    def local_numbers(self) -> tuple[tuple[int, ...], ...]:
        """The dimension numbers for a list of places."""
        dims = tuple(range(1, len(self.kept) + 1))
        return dims, tuple(sorted(self.dropped)), (*self.indexed, *self.batched)


def _access(site: Site, rows: Array, vector_dim: int, *numbers: Sequence[int]) -> _Access:
    row_dims, dropped, indexed, batched, partners = numbers
    pairs = dict(zip(batched, partners, strict=True))
    table, indices = site.operands[:2]
    return _Access(table, indices, rows, vector_dim, row_dims, [*dropped, *batched], indexed, pairs)


def _in_rounds(
    serve: Callable[..., jax.Array], state: jax.Array, sizes: jax.Array, count: int, axes: Axes
) -> Any:
    """`count` rows are sorted by device, with `sizes` for each.

    `serve` gets the state, a function that brings this round's share of such rows to their devices,
    and one that writes an answer for each into such rows.
    """
    room = count + math.ceil(count * _SPARE) + 4 * math.isqrt(count)
    due = shards.swap(sizes, axes)
    starts, queued = jnp.cumsum(sizes) - sizes, jnp.cumsum(due) - due
    ahead = shards.swap(queued, axes)
    rounds = lax.pmax(-(-due.sum() // room), jax.sharding.get_abstract_mesh().axis_names)

    def one_round(turn: jax.Array, state: jax.Array) -> jax.Array:
        def share(first: jax.Array, sizes: jax.Array) -> Arrays:
            first -= turn * room
            begin, end = jnp.clip(first, 0, room), jnp.clip(first + sizes, 0, room)
            return begin, end - begin, begin - first

        (there, sent, skipped), (here, received, _) = share(ahead, sizes), share(queued, due)
        exchange = functools.partial(lax.ragged_all_to_all, axis_name=axes)

        def bring(rows: jax.Array, fill: int | None = None) -> Any:
            blank = kernels.empty((room, *rows.shape[1:]), rows.dtype, sent)
            blank = blank if fill is None else jnp.full_like(blank, fill)
            return exchange(rows, blank, starts + skipped, sent, there, received)

        def answer(answers: jax.Array, rows: jax.Array) -> Any:
            return exchange(
                answers, rows, here, received, shards.swap(starts + skipped, axes), sent
            )

        return serve(state, bring, answer)

    return lax.fori_loop(0, rounds, one_round, state)


def _access_of_gather(site: Site) -> _Access:
    n = dialect.GatherDimensionNumbers(site.operation.attributes["dimension_numbers"])
    batched = n.operand_batching_dims, n.start_indices_batching_dims
    numbers = n.offset_dims, n.collapsed_slice_dims, n.start_index_map
    return _access(site, site.results[0], n.index_vector_dim, *numbers, *batched)


def _plans_for_gather(site: Site) -> Iterator[Plan]:
    access = _access_of_gather(site)
    if access.is_crossed and access.is_covered:
        of_indices, of_rows = access.specs(access.indices.spec[:-1])
        cost = access.cost_of_travel(of_indices, of_rows) + Cost(
            held=4 * access.indices.split_by(of_indices).shard_size
        )
        cost += access.cost_on_one_device(access.rows.split_by(of_rows), _READING)
        body = functools.partial(_gather, access)
        yield Plan("sending each index", body, [access.table.spec, of_indices], [of_rows], cost)


def _cost_of_gather_in_xla(site: Site) -> Cost:
    """It gathers the table, or it gathers the indices and sums all rows, whichever is smaller."""
    access = _access_of_gather(site)
    table, indices, rows = access.gathered_over(access.axes)
    by_table = resharding.cost(access.table, table.spec)
    by_table += access.cost_on_one_device(access.rows, _READING)
    by_rows = resharding.cost(access.indices, indices.spec) + _sum_of_whole(rows, access.axes)
    by_rows += access.cost_on_one_device(rows, _READING)
    return by_table if table.shard_bytes <= indices.shard_bytes + rows.shard_bytes else by_rows


def _sum_of_whole(array: Array, axes: Axes) -> Cost:
    size = array.shard_bytes
    return costs.all_reduce(size, shards.devices(axes)) + Cost(gathered=size)


def _gather(access: _Access, table: jax.Array, indices: jax.Array) -> Any:
    device, places, _ = access.locate(indices)
    count, window = len(places), access.local_window
    order = jnp.arange(count, dtype=jnp.int32 if count < 2**31 else jnp.int64)
    (places, order), sizes = kernels.counting_sort(
        [places, order], device, shards.devices(access.axes)
    )
    numbers = lax.GatherDimensionNumbers(*access.local_numbers())

    takes_rows = numbers[1:3] == ((0,), (0,)) and window[1:] == table.shape[1:]

    def serve(rows: jax.Array, bring: Any, answer: Any) -> Any:
        asked = bring(places, 0)
        if takes_rows:
            return answer(kernels.take(table, asked[:, 0]), rows)
        return answer(lax.gather(table, asked, numbers, window, mode="clip"), rows)

    row = [window[at] for at in access.kept]
    rows = _in_rounds(
        serve, kernels.empty((count, *row), table.dtype, sizes), sizes, count, access.axes
    )
    back = jnp.empty_like(order).at[order].set(jnp.arange(count, dtype=order.dtype))
    rows = kernels.take(rows, back)
    return rows.reshape(*indices.shape[:-1], *row).transpose(np.argsort(access.order))


def _access_of_scatter(site: Site) -> _Access:
    n = dialect.ScatterDimensionNumbers(site.operation.attributes["scatter_dimension_numbers"])
    batched = n.input_batching_dims, n.scatter_indices_batching_dims
    numbers = n.update_window_dims, n.inserted_window_dims, n.scattered_dims_to_operand_dims
    return _access(site, site.operands[2], n.index_vector_dim, *numbers, *batched)


def _kind_of_scatter(site: Site) -> Callable[..., Any] | None:
    dtype = site.operands[0].dtype
    kinds = _SCATTERS_OF_BOOLEANS if dtype == jnp.bool_ else _SCATTERS
    return next((e for e in kinds if stablehlo.is_like(site.operation, _example(e), dtype)), None)


def _makes_xla_abort(indices: Array) -> bool:
    """It pads uneven indices with an int32, whatever their type."""
    is_uneven = any(np.remainder(indices.shape, list(map(shards.devices, indices.spec))))
    return is_uneven and indices.dtype != jnp.int32


def _plans_for_scatter(site: Site) -> Iterator[Plan]:
    access = _access_of_scatter(site)
    is_wanted = access.is_crossed or _makes_xla_abort(access.indices)
    if is_wanted and access.is_covered and (scatter := _kind_of_scatter(site)):
        # The last of repeated indices wins a `set`, so those are split in their own order.
        usable = () if scatter is lax.scatter else access.axes
        spread = [tuple(a for a in axes if a in usable) for axes in access.indices.spec[:-1]]
        of_indices, of_rows = access.specs(spread)
        cost = access.cost_of_travel(of_indices, of_rows)
        cost += access.cost_on_one_device(access.rows.split_by(of_rows), _WRITING)
        body, of_table = functools.partial(_scatter, scatter, access, of_indices), access.table.spec
        yield Plan("sending each update", body, [of_table, of_indices, of_rows], [of_table], cost)


def _cost_of_scatter_in_xla(site: Site) -> Cost:
    """It gathers the updates, or each device updates a whole table and those are combined."""
    access = _access_of_scatter(site)
    if _makes_xla_abort(access.indices):
        return Cost(held=_NEVER, messages=1, work=_NEVER)
    axes = access.axes or tuple(a for a in access.indices.axes if a not in access.table.axes)
    table, indices, rows = access.gathered_over(axes)
    by_rows = resharding.cost_of_all([access.indices, access.rows], [indices.spec, rows.spec])
    by_rows += access.cost_on_one_device(rows, _WRITING)
    by_table = resharding.cost(access.table, table.spec) + _sum_of_whole(table, axes)
    by_table += access.cost_on_one_device(access.rows, _WRITING)
    is_smaller = table.shard_bytes <= indices.shard_bytes + rows.shard_bytes
    can_combine = _kind_of_scatter(site) not in (lax.scatter, lax.scatter_sub)
    return by_table if is_smaller and can_combine else by_rows


@functools.cache
def _example(scatter: Callable[..., Any]) -> Callable[..., Any]:
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
    return lambda array: scatter(array, np.zeros((2, 1), np.int32), array, numbers)


def _scatter(scatter: Any, access: _Access, spec: Spec, *arrays: jax.Array) -> Any:
    table, indices, rows = arrays
    device, places, in_range = access.locate(indices)
    is_given = jnp.ones(indices.shape[:-1], bool)
    for at, axes in enumerate(spec[:-1]):
        is_given = shards.with_padding(False, is_given, at, axes, access.indices.shape[at])
    is_used, nobody = in_range & is_given.ravel(), shards.devices(access.axes)
    rows = rows.transpose(access.order)
    rows = rows.reshape(len(places), *rows.shape[indices.ndim - 1 :])
    numbers = lax.ScatterDimensionNumbers(*access.local_numbers())
    if not access.axes:
        return scatter(table, jnp.where(is_used[:, None], places, -1), rows, numbers, mode="drop")
    buckets = jnp.where(is_used, device, nobody)
    (places, rows), sizes = kernels.counting_sort([places, rows], buckets, nobody + 1)

    def serve(table: jax.Array, bring: Any, _: Any) -> Any:
        return scatter(table, bring(places, -1), bring(rows), numbers, mode="drop")

    return _in_rounds(serve, table, sizes[:nobody], len(places), access.axes)


def _split_own_tables(sites: Sequence[Site], _: Sequence[Array]) -> Iterator[Constraint]:
    """Those of a scatter that only gathers read, as in the gradient of `max`."""
    for site in sites:
        access = _access_of_scatter(site)
        table, axes = access.table, access.indices.axes
        users = {use.owner.operation.name for use in site.operation.result.uses}
        if access.indexed and axes and not (table.axes or access.batched) and users == {_GATHER}:
            longest = max(access.indexed, key=table.shape.__getitem__)
            yield Constraint(site, shards.with_entry(table.spec, longest, axes), operand=0)


register(Rule((_GATHER,), _plans_for_gather, _cost_of_gather_in_xla))
register(
    Rule(
        ("stablehlo.scatter",),
        _plans_for_scatter,
        _cost_of_scatter_in_xla,
        may_cover=lambda scatter: len(scatter.results) == 1,
        constraints=_split_own_tables,
    )
)
