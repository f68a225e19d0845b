"""What x[indices] and x.at[indices] share. Each index goes to the device that holds its element.

A device takes a bounded number of indices in a round, so skewed ones cost time and no memory. It
takes them in the order of their senders, so repeated ones act in the same order as on one device.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import costs, kernels, shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Site, Ties
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes, Spec

_SPARE = 1 / 16  # Of a round's room, so that evenly spread indices take one round.
CACHE_BYTES = 4 << 20
_SORTING = 8  # Nanoseconds for each entry of an index.


class Access(NamedTuple):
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
        spec = tuple(axes * (at not in self.indexed) for at, axes in enumerate(self.table.spec))
        return shards.local_shape(self.window, spec)

    @property
    def overhangs(self) -> dict[int, int]:
        """Says how many rows a window may reach into the next shard, by sharded dimension."""
        wide = (at for at in self.indexed if self.table.spec[at] and self.window[at] > 1)
        return {at: self.window[at] - 1 for at in wide}

    @property
    def axes(self) -> Axes:
        """The indices travel among the devices along these."""
        return tuple(axis for at in self.indexed for axis in self.table.spec[at])

    @property
    def index_dims(self) -> list[int]:
        """Lists the rows' dimensions that are the indices'."""
        return [at for at in range(len(self.rows.shape)) if at not in self.row_dims]

    @property
    def order(self) -> list[int]:
        """Lists the rows' dimensions, with those of the indices first."""
        return [*self.index_dims, *self.row_dims]

    @property
    def is_crossed(self) -> bool:
        """Whether the table and the indices are split over the same devices."""
        return not set(self.axes).isdisjoint(itertools.chain(*self.indices.spec, *self.rows.spec))

    @property
    def takes_single_rows(self) -> bool:
        """Whether each index reaches one row of the sharded dimensions that it picks from."""
        return self._takes_others_whole and not self.overhangs

    @property
    def _takes_others_whole(self) -> bool:
        windows = zip(self.window, self.table.shape, self.table.spec, strict=True)
        return all(
            not axes or at in self.indexed or size == (1 if at in self.batched else whole)
            for at, (size, whole, axes) in enumerate(windows)
        )

    @property
    def is_covered(self) -> bool:
        return (
            shards.devices(self.axes) < kernels.MOST_BUCKETS
            and self.vector_dim == len(self.indices.shape) - 1 > 0
            and self.vector_dim > len(self.batched)
            and self._takes_others_whole
            and all(rows <= self.table.shard_shape[at] for at, rows in self.overhangs.items())
        )

    def gathered_over(self, axes: Axes) -> list[Array]:
        """Describes the table, the indices and the rows once they are gathered over these axes."""
        return [
            each.split_by(tuple(tuple(a for a in own if a not in axes) for own in each.spec))
            for each in (self.table, self.indices, self.rows)
        ]

    def specs(self, spread: Iterable[Axes]) -> tuple[Spec, Spec]:
        """Gives the specs of the indices and the rows.

        The indices are split as `spread` says, and further over all of `axes`.
        """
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

    def ties(self, tables: Sequence[int]) -> Ties:
        """Shardy's own, and one of the indices' longest dimension with one that they pick from.

        `tables` are the numbers of the arrays that have the table's shape.
        """
        indices, rows, shape = 1, 2, self.indices.shape[:-1]
        free = [at for at in range(len(shape)) if at not in self.batched.values()]
        picked_from = [at for at in self.indexed if self.window[at] < self.table.shape[at]]
        if not (free and picked_from and self.vector_dim == len(shape)):
            return ()
        picked = max(picked_from, key=lambda at: (self.table.spec[at] != (), self.table.shape[at]))
        longest = max(free, key=lambda at: (self.indices.spec[at] != (), shape[at]))
        partners = {dim: at for at, dim in self.batched.items()} | {longest: picked}
        of_table = {at: [(each, at) for each in tables] for at in range(len(self.table.shape))}
        for at, row_dim in zip(self.kept, self.row_dims, strict=True):
            of_table[at] += [(rows, row_dim)] * (self.window[at] == self.table.shape[at] > 1)
        ties = [
            [(indices, dim), (rows, row_dim), *of_table.pop(partners.get(dim, -1), [])]
            for dim, row_dim in enumerate(self.index_dims)
        ]
        return tuple(map(tuple, [*ties, *of_table.values()]))

    def locate(self, indices: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Clamps each index, and gives its device, its place there, and whether it was in range."""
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
        """Prices reading or writing a shard of these rows.

        A large table does not stay in the cache.
        """
        count = math.prod(rows.shard_shape[at] for at in self.order[: len(self.indices.shape) - 1])
        misses = 3 * (self.table.bytes > CACHE_BYTES)
        return costs.nanoseconds(count * (nanoseconds_each + misses)) + costs.copy(rows.shard_bytes)

    def cost_of_travel(self, of_indices: Spec, of_rows: Spec) -> Cost:
        """Prices sorting the indices by device, and sending them and their rows."""
        count = math.prod(self.indices.split_by(of_indices).shard_shape[:-1])
        places, rows = 4 * count * len(self.local_numbers()[2]), self.rows.split_by(of_rows)
        devices = shards.devices(self.axes)
        cost = costs.nanoseconds(_SORTING * places / 4 + 20_000) + 6 * costs.all_to_all(8, devices)
        cost += costs.all_to_all(places + rows.shard_bytes, devices) + costs.copy(rows.shard_bytes)
        cost = cost.holding((2 + _SPARE) * (rows.shard_bytes + places))
        for at, overhang in self.overhangs.items():
            size = self.table.shard_bytes
            halo = costs.permute(size * overhang / self.table.shard_shape[at])
            cost += halo + costs.copy(size).holding(size)
        return cost

    def local_numbers(self) -> tuple[tuple[int, ...], ...]:
        """Gives the dimension numbers for a list of places."""
        dims = tuple(range(1, len(self.kept) + 1))
        return dims, tuple(sorted(self.dropped)), (*self.indexed, *self.batched)


def access_of(site: Site) -> Access:
    """Takes a gather or a scatter."""
    attributes, (table, indices, *updates) = site.operation.attributes, site.operands
    if updates:
        s = dialect.ScatterDimensionNumbers(attributes["scatter_dimension_numbers"])
        dims = s.update_window_dims, s.inserted_window_dims, s.scattered_dims_to_operand_dims
        batched = dict(zip(s.input_batching_dims, s.scatter_indices_batching_dims, strict=True))
        vector_dim = s.index_vector_dim
    else:
        g = dialect.GatherDimensionNumbers(attributes["dimension_numbers"])
        dims = g.offset_dims, g.collapsed_slice_dims, g.start_index_map
        batched = dict(zip(g.operand_batching_dims, g.start_indices_batching_dims, strict=True))
        vector_dim = g.index_vector_dim
    rows, (row_dims, dropped, indexed) = (updates or site.results)[0], dims
    dropped = [*dropped, *batched]
    return Access(table, indices, rows, vector_dim, row_dims, dropped, indexed, batched)


class Bring(Protocol):
    """Brings this round's share of the rows to their devices. `fill` marks the unused room."""

    def __call__(self, rows: jax.Array, fill: int | None = None) -> jax.Array: ...


# Takes an answer for each row that was brought, and writes it into the sender's rows.
Answer = Callable[[jax.Array, jax.Array], jax.Array]


def in_rounds(
    serve: Callable[[jax.Array, Bring, Answer], jax.Array],
    state: jax.Array,
    sizes: jax.Array,
    count: int,
    axes: Axes,
) -> jax.Array:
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

        def bring(rows: jax.Array, fill: int | None = None) -> jax.Array:
            blank = kernels.empty((room, *rows.shape[1:]), rows.dtype, sent)
            blank = blank if fill is None else jnp.full_like(blank, fill)
            result: jax.Array = exchange(rows, blank, starts + skipped, sent, there, received)
            return result

        def answer(answers: jax.Array, rows: jax.Array) -> jax.Array:
            result: jax.Array = exchange(
                answers, rows, here, received, shards.swap(starts + skipped, axes), sent
            )
            return result

        return serve(state, bring, answer)

    last: jax.Array = lax.fori_loop(0, rounds, one_round, state)
    return last


def cost_of_summing_replicated(array: Array, axes: Axes) -> Cost:
    size = array.shard_bytes
    return costs.all_reduce(size, shards.devices(axes)) + Cost(gathered=size)
