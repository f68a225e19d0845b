"""What a family of operations has to say, to have them replaced."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes, Spec


class Mesh(NamedTuple):
    name: str  # Of its symbol in the program.
    sizes: tuple[tuple[str, int], ...]  # Of its axes, by their names.


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    spec: Spec
    # Whether it is the same in each turn of the loop around it. XLA then gathers it only once.
    is_invariant: bool = False

    @property
    def axes(self) -> Axes:
        """Gives the axes of the mesh over which it is split."""
        return tuple(axis for axes in self.spec for axis in axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def shard_shape(self) -> tuple[int, ...]:
        return shards.local_shape(self.shape, self.spec)

    @property
    def shard_size(self) -> int:
        return math.prod(self.shard_shape)

    @property
    def shard_bytes(self) -> int:
        return self.shard_size * self.dtype.itemsize

    def split_by(self, spec: Spec) -> "Array":
        return self._replace(spec=spec)

    def replicated(self) -> "Array":
        return self.split_by(((),) * len(self.shape))


class Site(NamedTuple):
    """An operation of a program, and how its arrays are split."""

    operation: ir.Operation
    mesh: Mesh
    operands: tuple[Array, ...]
    results: tuple[Array, ...]

    @property
    def arrays(self) -> tuple[Array, ...]:
        return *self.operands, *self.results


Body = Callable[..., jax.Array | Arrays]  # It takes a shard of each operand.


class Plan(NamedTuple):
    """One way to run an operation on the shards."""

    # For JAXMPI_VERBOSE. Lowered bodies are cached by it, so it must name all that the body knows
    # beside the operation and the site, such as the start of a window.
    name: str
    # The function that each device applies to its shards, where uneven ones are padded with zeros.
    # None if XLA runs the operation well, once its operands are gathered and its result is split as
    # the plan says. Such a plan counts only where the rule has a tie or a constraint.
    body: Body | None
    # How the body wants its operands split, and how its results are. Arrays that the program splits
    # in another way are moved, and the cost of that is added.
    operands: Sequence[Spec]
    results: Sequence[Spec]
    cost: Cost
    needs_scalapack: bool = False
    # The operands of which each rank may have its own, although they are replicated.
    own_operands: Sequence[int] = ()
    # Whether the body takes the operand of the operation that makes its first, in place of that.
    skips_maker: bool = False
    avoids_failure: bool = False  # Whether XLA's way may fail, so this is taken if no other pays.


class Constraint(NamedTuple):
    """A rule's wish for how an array is split. It also spreads to the operations around."""

    site: Site
    spec: Spec
    operand: int | None = None  # None stands for the operation's only result.
    # Whether it only makes room. It then counts for a large result that is not gathered anyway.
    is_for_room: bool = False
    other: ir.Operation | None = (
        None  # The operation whose operand it is, if that is not the site's.
    )


# Each entry lists dimensions that are to be split alike, as (array, dimension). The operation's
# arrays are numbered as in `Site.arrays`.
Ties = tuple[tuple[tuple[int, int], ...], ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    """Its functions may call `shards.devices`, as they run under the program's mesh."""

    operations: tuple[str, ...]  # As stablehlo.kind_of names them.
    plans: Callable[[Site], Iterable[Plan]]
    cost_in_xla: Callable[[Site], Cost]
    # A quick look at an operation, before it is known how any array is split.
    may_cover: Callable[[ir.Operation], bool] = lambda _: True
    # Whether large results are to be split as the operands are, where XLA would replicate them.
    keeps_spec: bool = False
    # The same for arrays of different shapes. It is asked if stock JAX leaves each device a large
    # part of the result, and gets the site as it is there.
    ties: Callable[[Site], Ties] = lambda _: ()
    # Whether those ties also save time, and so count for a result of any size.
    ties_save_time: Callable[[Site], bool] = lambda _: False
    # It gets all of the rule's sites, and the program's sharded arguments and results.
    constraints: Callable[[Sequence[Site], Sequence[Array]], Iterable[Constraint]] = lambda *_: ()
    # The rule applies from this multiple of the knob `sharded_bytes`.
    least_share: float = 1


REGISTERED: dict[str, list[Rule]] = collections.defaultdict(list)


def register(rule: Rule) -> None:
    for each in rule.operations:
        REGISTERED[each].append(rule)
