"""Moves a matrix between shards of rows and ScaLAPACK's block-cyclic layout.

The devices form a grid. Blocks of rows are dealt in turn to its rows, and blocks of columns to its
columns. A shard's rows for one device follow each other there, so each move is one ragged exchange.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpi._jax.operations.sharded import kernels, shards
from jaxmpi._jax.operations.sharded.shards import Axes

_BLOCK = 64


class Grid(NamedTuple):
    axes: Axes
    shape: tuple[int, int]  # Device i is in row i // columns.
    block: int

    @classmethod
    def for_matrix(cls, order: int, axes: Axes) -> "Grid":
        count = shards.devices(axes)
        rows = max(each for each in range(1, math.isqrt(count) + 1) if count % each == 0)
        return cls(axes, (rows, count // rows), min(_BLOCK, max(1, order * rows // count // 2)))

    def length(self, size: int, dim: int) -> int:
        """Gives the length of a device's part, rounded up to whole blocks."""
        blocks = -(-size // (self.block * self.shape[dim]))
        # Columns that lie a multiple of a page apart evict each other from the caches while LU
        # swaps rows. That takes 1.7 times as long.
        return (blocks | (dim == 0)) * self.block

    def place(self, device: jax.Array, dim: int) -> jax.Array:
        return divmod(device, self.shape[1])[dim]

    def indices(self, size: int, dim: int) -> jax.Array:
        """Gives the indices that this device's rows or columns have in the matrix."""
        turn, within = divmod(jnp.arange(self.length(size, dim)), self.block)
        own = self.place(lax.axis_index(self.axes), dim)
        return (turn * self.shape[dim] + own) * self.block + within

    def count_before(self, index: jax.Array, place: jax.Array, dim: int) -> jax.Array:
        """How many of the rows or columns before that one belong to that place."""
        turns, rest = divmod(index, self.block * self.shape[dim])
        return turns * self.block + jnp.clip(rest - place * self.block, 0, self.block)


class Move:
    """Moves a matrix that is sharded along `dim`. A device's blocks are given by columns."""

    def __init__(self, grid: Grid, shape: tuple[int, ...], dim: int) -> None:
        self._grid, self._dim = grid, dim
        self._size, self._width = shape[dim], shape[1 - dim]
        self._shard = shards.length(self._size, grid.axes)
        self._piece, self._parts = grid.length(self._width, 1 - dim), grid.shape[1 - dim]

    def _pieces(
        self, shard: jax.Array, device: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Gives how many rows a shard has for a device, and their starts there and when packed."""
        grid, dim = self._grid, self._dim
        first, end = shard * self._shard, (shard + 1) * self._shard
        place = grid.place(device, dim)
        start = grid.count_before(first, place, dim)
        count = grid.count_before(jnp.clip(self._size, first, end), place, dim) - start
        turn, earlier = grid.block * grid.shape[dim], grid.block * place
        ahead = [at // turn * earlier + jnp.minimum(at % turn, earlier) for at in (first, end)]
        return count, start, grid.place(device, 1 - dim) * self._shard + ahead[1] - ahead[0]

    def _exchange(self, source: jax.Array, target: jax.Array, is_back: bool) -> jax.Array:
        axes = self._grid.axes
        me, others = lax.axis_index(axes).astype(jnp.int64), jnp.arange(shards.devices(axes))
        (given, there, packed), (taken, here, theirs) = (
            self._pieces(me, others),
            self._pieces(others, me),
        )
        tables = (here, taken, theirs, given) if is_back else (packed, given, there, taken)
        received: jax.Array = lax.ragged_all_to_all(source, target, *tables, axis_name=axes)
        return received

    def _order(self) -> jax.Array:
        rows = shards.places((self._shard,), 0, self._grid.axes)
        return jnp.argsort(rows // self._grid.block % self._grid.shape[self._dim])

    def there(self, shard: jax.Array) -> jax.Array:
        grid, rows = self._grid, shard.T if self._dim else shard
        rows = shards.resized(rows, (self._shard, self._parts * self._piece))
        rows = rows[self._order()] if grid.shape[self._dim] > 1 else rows
        packed = rows.reshape(self._shard, -1, self._parts, grid.block).transpose(2, 0, 1, 3)
        packed = packed.reshape(-1, self._piece)
        blank = kernels.empty((grid.length(self._size, self._dim), self._piece), rows.dtype, packed)
        blocks = self._exchange(packed, blank, is_back=False)
        return blocks if self._dim else kernels.transpose(blocks, 1, 0)

    def back(self, blocks: jax.Array) -> jax.Array:
        grid, blocks = self._grid, blocks if self._dim else kernels.transpose(blocks, 1, 0)
        blank = kernels.empty((self._parts * self._shard, self._piece), blocks.dtype, blocks)
        packed = self._exchange(blocks, blank, is_back=True)
        rows = packed.reshape(self._parts, self._shard, -1, grid.block).transpose(1, 2, 0, 3)
        rows = rows[jnp.argsort(self._order())] if grid.shape[self._dim] > 1 else rows
        rows = rows.reshape(self._shard, -1)[:, : self._width]
        return rows.T if self._dim else rows
