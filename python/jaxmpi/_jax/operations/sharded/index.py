"""x[indices] and x.at[indices]. Each index goes to the device that holds its element.

A device takes a bounded number of indices in a round, so skewed ones cost time and no memory. It
takes them in the order of their senders, so repeated ones act in the same order as on one device.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxlib.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import kernels, shards, stablehlo
from jaxmpi._jax.operations.sharded.propagation import Propagation, constrain_operand
from jaxmpi._jax.operations.sharded.rule import Array, Axes, Layout, Plan, Rule, Site
from jaxmpi._jax.operations.sharded.shards import Arrays

_SCATTERS_OF_BOOLEANS = (lax.scatter, lax.scatter_min, lax.scatter_max)
_SCATTERS = (lax.scatter_add, *_SCATTERS_OF_BOOLEANS, lax.scatter_sub, lax.scatter_mul)
_SPARE = 1 / 16  # Of a round's room, so that evenly spread indices take one round.


class _Access(NamedTuple):
    """What a gather and a scatter have in common. Rows are what is read or written."""

    table: Array
    indices: Array
    rows: Array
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
        return shards.local_shape(self.window, self.table.layout)

    @property
    def axes(self) -> Axes:
        """The indices travel among the devices along these."""
        return tuple(axis for at in self.indexed for axis in self.table.layout[at])

    @property
    def order(self) -> list[int]:
        """Of the rows' dimensions, with those of the indices first."""
        others = [at for at in range(len(self.rows.shape)) if at not in self.row_dims]
        return [*others, *self.row_dims]

    @property
    def is_crossed(self) -> bool:
        """Whether the table and the indices are split over the same devices."""
        return not set(self.axes).isdisjoint(
            itertools.chain(*self.indices.layout, *self.rows.layout)
        )

    def is_covered(self, vector_dim: int) -> bool:
        windows = zip(self.window, self.table.shape, self.table.layout, strict=True)
        return (
            shards.devices(self.axes) < kernels.MOST_BUCKETS
            and vector_dim == len(self.indices.shape) - 1 > 0
            and (vector_dim > len(self.batched) or not self.axes)
            and all(
                not axes or size == (1 if at in (*self.indexed, *self.batched) else whole)
                for at, (size, whole, axes) in enumerate(windows)
            )
        )

    def layouts(self, spread: Iterable[Axes]) -> tuple[Layout, Layout]:
        """Of the indices and the rows. The indices are `spread`, and further over all of `axes`."""
        table, shape = self.table.layout, self.indices.shape[:-1]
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
        shape = shards.local_shape(self.table.shape, self.table.layout)
        dtype = jnp.int32 if max(self.table.shape) < 2**31 else jnp.int64
        if not jnp.can_cast(indices.dtype, dtype):
            indices = jnp.clip(indices, max(np.iinfo(indices.dtype).min, -1), np.iinfo(dtype).max)
        indices = indices.astype(dtype)
        device, places, in_range = jnp.zeros_like(indices[..., 0]), [], jnp.array(True)
        for entry, at in enumerate(self.indexed):
            place = jnp.clip(indices[..., entry], 0, self.table.shape[at] - self.window[at])
            in_range &= place == indices[..., entry]
            if axes := self.table.layout[at]:
                device = device * shards.devices(axes) + lax.div(place, place.dtype.type(shape[at]))
                place = lax.rem(place, place.dtype.type(shape[at]))
            places.append(place)
        places += [
            lax.broadcasted_iota(indices.dtype, device.shape, d) for d in self.batched.values()
        ]
        return device.ravel(), jnp.stack(places, -1).reshape(device.size, -1), in_range.ravel()

    def local_numbers(self) -> tuple[tuple[int, ...], ...]:
        """The dimension numbers for a list of places."""
        dims = tuple(range(1, len(self.kept) + 1))
        return dims, tuple(sorted(self.dropped)), (*self.indexed, *self.batched)


def _access(site: Site, rows: Array, *numbers: Sequence[int]) -> _Access:
    row_dims, dropped, indexed, batched, partners = numbers
    pairs = dict(zip(batched, partners, strict=True))
    return _Access(
        site.operands[0], site.operands[1], rows, row_dims, [*dropped, *batched], indexed, pairs
    )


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


def _plan_gather(site: Site) -> Plan | None:
    n = dialect.GatherDimensionNumbers(site.operation.attributes["dimension_numbers"])
    batched = n.operand_batching_dims, n.start_indices_batching_dims
    access = _access(
        site, site.results[0], n.offset_dims, n.collapsed_slice_dims, n.start_index_map, *batched
    )
    if not (access.is_crossed and access.is_covered(n.index_vector_dim)):
        return None
    of_indices, of_rows = access.layouts(access.indices.layout[:-1])
    return Plan(functools.partial(_gather, access), [access.table.layout, of_indices], [of_rows])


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


def _plan_scatter(site: Site) -> Plan | None:
    if len(site.results) > 1:
        return None
    n = dialect.ScatterDimensionNumbers(site.operation.attributes["scatter_dimension_numbers"])
    batched = n.input_batching_dims, n.scatter_indices_batching_dims
    numbers = n.update_window_dims, n.inserted_window_dims, n.scattered_dims_to_operand_dims
    access = _access(site, site.operands[2], *numbers, *batched)
    table, indices, _ = site.operands
    # XLA pads uneven indices with an int32, and aborts if they have another type.
    is_uneven = any(np.remainder(indices.shape, list(map(shards.devices, indices.layout))))
    is_needed = access.is_crossed or (is_uneven and indices.dtype != jnp.int32)
    if not (is_needed and access.is_covered(n.index_vector_dim)):
        return None
    for scatter in _SCATTERS_OF_BOOLEANS if table.dtype == jnp.bool_ else _SCATTERS:
        if stablehlo.is_like(site.operation, _example(scatter), table.dtype):
            # The last of repeated indices wins a `set`, so those are split in their own order.
            usable = () if scatter is lax.scatter else access.axes
            spread = [tuple(a for a in axes if a in usable) for axes in indices.layout[:-1]]
            of_indices, of_rows = access.layouts(spread)
            body = functools.partial(_scatter, scatter, access, of_indices)
            return Plan(body, [table.layout, of_indices, of_rows], [table.layout])
    return None


@functools.cache
def _example(scatter: Callable[..., Any]) -> Callable[..., Any]:
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
    return lambda array: scatter(array, np.zeros((2, 1), np.int32), array, numbers)


def _scatter(scatter: Any, access: _Access, layout: Layout, *arrays: jax.Array) -> Any:
    table, indices, rows = arrays
    device, places, in_range = access.locate(indices)
    is_given = jnp.ones(indices.shape[:-1], bool)
    for at, axes in enumerate(layout[:-1]):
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


def split_own_tables(found: Propagation) -> bool:
    """Of a scatter that only gathers read, as in the gradient of `max`. Whether there were any."""
    is_edited = False
    for scatter, (mesh, (table, *others), _) in found.splits.items():
        if scatter.name != SCATTER.operation or len(others) != 2 or any(table.layout):
            continue
        numbers = dialect.ScatterDimensionNumbers(scatter.attributes["scatter_dimension_numbers"])
        indexed, axes = numbers.scattered_dims_to_operand_dims, sum(others[0].layout, ())
        users = {use.owner.operation.name for use in scatter.result.uses}
        if indexed and axes and not numbers.input_batching_dims and users == {GATHER.operation}:
            longest = max(indexed, key=table.shape.__getitem__)
            constrain_operand(scatter, mesh, shards.with_entry(table.layout, longest, axes))
            is_edited = True
    return is_edited


GATHER = Rule("stablehlo.gather", _plan_gather)
SCATTER = Rule("stablehlo.scatter", _plan_scatter)
