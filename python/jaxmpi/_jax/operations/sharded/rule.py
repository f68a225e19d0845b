"""What a family of operations gives, to have them replaced."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Axes = tuple[str, ...]  # Of the mesh. A dimension is split over them, the first outermost.
Layout = tuple[Axes, ...]  # For each dimension.


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: Layout

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Site(NamedTuple):
    """An operation of a program, with the layouts that XLA would give its arrays."""

    operation: Any
    operands: Sequence[Array]
    results: Sequence[Array]


class Plan(NamedTuple):
    """A function of shards, and how its arrays are split. Uneven ones are padded with zeros."""

    body: Callable[..., Any]
    operands: Sequence[Layout]
    results: Sequence[Layout]


class Rule(NamedTuple):
    operation: str  # As stablehlo.kind_of gives it.
    plan: Callable[[Site], Plan | None]  # None leaves the operation to XLA.
    # A quick look at an operation, before any layout is known. Finding the layouts takes time.
    may_cover: Callable[[Any], bool] = lambda _: True
    # Whether large results are split as operands are, where XLA would make them whole.
    keeps_layout: bool = False
    # Whether a first operand that is whole is split, so that the devices share the work.
    shares_whole: bool = False
    # The share of the knob `sharded_bytes` from which the rule applies.
    least_share: float = 1
