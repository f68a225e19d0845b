"""Recognises the gathers and scatters whose indices describe a window.

JAX writes `x.at[1:-1].set(y)` as a scatter with one index, and `x.at[::2].set(y)` as one with
evenly spaced indices. Their gradients are such gathers.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmpi._jax.operations.sharded import affine
from jaxmpi._jax.operations.sharded.indexing import Access
from jaxmpi._jax.operations.sharded.rule import Array
from jaxmpi._jax.operations.sharded.shards import Spec
from jaxmpi._jax.operations.sharded.windows import Range, Window
from jaxmpi._jax.private.mlir import Value


class IndexWindow(NamedTuple):
    access: Access
    window: Window
    row_dims: dict[int, int]  # The rows' dimension, for each of the window's that the rows have.

    @property
    def is_strided(self) -> bool:
        return math.prod(self.access.indices.shape[:-1]) > 1

    @property
    def rows(self) -> Array:
        """Describes the rows with the window's dimensions."""
        rows, dims = self.access.rows, range(len(self.window.shape))
        spec = tuple(rows.spec[self.row_dims[at]] if at in self.row_dims else () for at in dims)
        return rows._replace(shape=self.window.shape, spec=spec)

    @property
    def order(self) -> str:
        """A plan's name needs this to tell `x[i[:, None], j]` from `x[i, j[:, None]]`."""
        dims = [self.row_dims[at] for at in sorted(self.row_dims)]
        return "" if dims == sorted(dims) else f" in the order {dims}"

    def spec_of_rows(self, spec: Spec) -> Spec:
        """Takes one with the window's dimensions."""
        found = {row_dim: spec[at] for at, row_dim in self.row_dims.items()}
        return tuple(found.get(at, ()) for at in range(len(self.access.rows.shape)))

    def to_rows(self, array: jax.Array) -> jax.Array:
        sizes = {row_dim: array.shape[at] for at, row_dim in self.row_dims.items()}
        shape = [sizes.get(at, 1) for at in range(len(self.access.rows.shape))]
        others = [at for at in range(array.ndim) if at not in self.row_dims]
        order = sorted(self.row_dims, key=self.row_dims.__getitem__)
        return array.transpose([*order, *others]).reshape(shape)

    def from_rows(self, rows: jax.Array) -> jax.Array:
        order = [self.row_dims[at] for at in sorted(self.row_dims)]
        others = [at for at in range(rows.ndim) if at not in order]
        dims = range(len(self.window.shape))
        shape = [rows.shape[self.row_dims[at]] if at in self.row_dims else 1 for at in dims]
        return rows.transpose([*order, *others]).reshape(shape)

    def starts(self, indices: jax.Array) -> Sequence[jax.Array]:
        """Gives a start for each of the window's dimensions."""
        first = indices[(0,) * (indices.ndim - 1)]
        found = {at: first[entry] for entry, at in enumerate(self.access.indexed)}
        return [found.get(at, jnp.int32(0)) for at in range(len(self.window.shape))]

    def spec_of_indices(self) -> Spec:
        """The indices of a strided window are never read, so they stay as they are."""
        indices = self.access.indices
        return (indices if self.is_strided else indices.replicated()).spec


def find(access: Access, indices: Value) -> IndexWindow | None:
    """`indices` is the operation's operand."""
    *counts, _ = access.indices.shape
    if access.batched or access.vector_dim != len(counts):
        return None
    ranges = [Range(0, size) for size in access.window]
    row_dims, used = dict(zip(access.kept, access.row_dims, strict=True)), []
    for entry, at in enumerate(access.indexed):
        formula = affine.formula(indices, [entry])
        start, factors = (None, [0] * len(counts)) if formula is None else (formula[0], formula[1:])
        ranges[at] = ranges[at]._replace(start=start)
        for dim in (dim for dim, count in enumerate(counts) if count > 1 and factors[dim]):
            if ranges[at].rows > 1 or factors[dim] < 0:
                return None
            ranges[at], row_dims[at] = Range(start, counts[dim], factors[dim]), access.order[dim]
            used.append(dim)
        if start is None or not _is_inside(ranges[at], access.table.shape[at]):
            if math.prod(counts) > 1:
                return None
            ranges[at] = ranges[at]._replace(start=None)
    if sorted(used) != [dim for dim, count in enumerate(counts) if count > 1]:
        return None
    return IndexWindow(access, Window(access.table, tuple(ranges)), row_dims)


def _is_inside(range: Range, size: int) -> bool:
    return bool(0 <= range.start < size - (range.rows - 1) * range.stride)
