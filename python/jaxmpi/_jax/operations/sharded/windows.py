"""A window is the part of an array that a slice reads or an update writes, as in `x[1:-1]`."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmpi._jax.operations.sharded.rule import Array
from jaxmpi._jax.operations.sharded.shards import Axes, Spec


class Range(NamedTuple):
    """A window along one dimension. A start that is computed at run time is None at first."""

    start: Any
    rows: int
    stride: int = 1

    @property
    def starts_at_zero(self) -> bool:
        return isinstance(self.start, int) and self.start == 0

    def is_in_one_shard(self, length: int) -> bool:
        if self.start is None:
            return self.rows == 1
        return bool(self.start % length + (self.rows - 1) * self.stride < length)

    def __str__(self) -> str:
        if self.start is None:
            return f"k:k+{self.rows}"
        end = self.start + (self.rows - 1) * self.stride + 1
        return f"{self.start}:{end}" + f":{self.stride}" * (self.stride > 1)


class Window(NamedTuple):
    array: Array
    ranges: tuple[Range, ...]

    @classmethod
    def all_of(cls, array: Array) -> "Window":
        return cls(array, tuple(Range(0, size) for size in array.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(each.rows for each in self.ranges)

    @property
    def partial_dims(self) -> list[int]:
        """Lists the dimensions of which it does not simply take all."""
        pairs = enumerate(zip(self.ranges, self.array.shape, strict=True))
        return [at for at, (each, size) in pairs if each.rows != size or not each.starts_at_zero]

    @property
    def crossed_axes(self) -> Axes:
        """Gives the axes of the mesh over which a partial dimension is split."""
        return tuple(axis for at in self.partial_dims for axis in self.array.spec[at])

    @property
    def uncrossed_spec(self) -> Spec:
        """The array's, with the partial dimensions replicated."""
        partial = self.partial_dims
        return tuple(axes * (at not in partial) for at, axes in enumerate(self.array.spec))

    def starting_at(self, starts: Sequence[jax.Array]) -> "Window":
        """Fills in the unknown starts, which are clamped so that it lies inside the array."""

        def known(each: Range, start: jax.Array, size: int) -> Range:
            if each.start is not None:
                return each
            last = min(size - each.rows, jnp.iinfo(start.dtype).max)
            return each._replace(start=jnp.clip(start, 0, last).astype(jnp.int64))

        return self._replace(ranges=tuple(map(known, self.ranges, starts, self.array.shape)))

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.ranges))}]"


def at_starts(array: Array, shape: Sequence[int], starts: Iterable[int | None]) -> Window:
    """The window of a dynamic slice or update, which is moved so that it lies inside the array."""

    def inside(size: int, rows: int, start: int | None) -> Range:
        if start is None and rows < size:
            return Range(None, rows)
        return Range(min(max(start or 0, 0), size - rows), rows)

    return Window(array, tuple(map(inside, array.shape, shape, starts)))


def dims_to_tie(window: Window, spec: Spec) -> list[int]:
    """Lists those along which the window is to be split as its array is. `spec` is its result's."""
    mesh_size, partial = jax.sharding.get_abstract_mesh().size, window.partial_dims
    pairs = zip(spec, window.shape, strict=True)
    are_long = [not axes and rows * 2 > mesh_size for axes, rows in pairs]
    return [at for at, is_long in enumerate(are_long) if is_long or at not in partial]
