"""Finds the results that had better be gathered at once.

A result that we leave in shards splits the arrays around it too, which stock JAX replicates. We
call those arrays a region. Each operation of a region that does not simply work on its shards
needs a collective that stock JAX does not have. A plan has paid for one gather of its result. If
the region needs more, as in

    ordered = jnp.sort(x)
    lax.fori_loop(0, n, lambda i, total: total + ordered[i], 0)

the sort still runs on the shards, but its result is gathered right after it.
"""

import collections
import enum
from collections.abc import Collection, Container, Iterator, Sequence
from typing import NamedTuple

from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import costs, dataflow, program, shardy, stablehlo
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.propagation import NewlySplit, Propagation
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

_SMALL_EXCHANGES_FOR_A_RESULT = 4  # They take about as long as the gather of a small array.

# A gather of this much takes as long as one of them. Each device has up to half of it already.
_BYTES_LIKE_A_MESSAGE = 2 * costs.NETWORK.message / costs.NETWORK.byte
_SLACK_BESIDE_A_GATHER = 0.5  # Of the results' bytes, which that gather moves already.


def _named(*names: str) -> frozenset[str]:
    return frozenset(f"stablehlo.{each}" for each in names)


# XLA sums what the devices contribute to these.
_SUMS = _named("reduce", "dot_general", "convolution", "gather", "scatter")
# Where these change the size of a sharded dimension, XLA exchanges the ends of the shards.
_FIXED_WINDOWS = _named("slice", "pad", "concatenate", "reduce_window")
# For these it gathers that dimension.
_MOVING_WINDOWS = _named("dynamic_slice", "dynamic_update_slice")
# These compute nothing.
_COPIES = _MOVING_WINDOWS | _named("slice", "pad", "concatenate")


class _Need(enum.Enum):
    NOTHING = enum.auto()
    SMALL_EXCHANGE = enum.auto()
    GATHER = enum.auto()


class _Use(NamedTuple):
    """An operation takes an array that only we split."""

    operation: ir.Operation
    value: Value
    need: _Need


class Spreading(NamedTuple):
    """A program, with the specs of stock JAX and with ours."""

    source: Program
    stock: Propagation
    ours: Propagation
    taken: Container[int]  # The places of the operations that are replaced.
    run_replicated: Container[int]  # Those of operations that XLA only runs on replicated arrays.
    whole_array_bytes: int

    def results_to_gather(self, kept: Collection[int]) -> set[int]:
        """Takes and gives the places of operations whose results we leave in shards."""
        found = set()
        for region in self._regions():
            plans = [place for place in region if place in kept]
            if plans and self._costs_more(region, plans):
                found.update(plans)
            elif tied := [place for place in plans if place not in self.run_replicated]:
                found.update(tied if self._is_replicated_anyway(region, tied) else ())
        return found

    def _regions(self) -> Iterator[dict[int, list[NewlySplit]]]:
        found = {place: self.ours.newly_split(self.stock, place) for place in self.ours.operations}
        split = {place: arrays for place, arrays in found.items() if arrays}
        neighbours = collections.defaultdict(set)
        for place, arrays in split.items():
            operation = self.source.operations[place]
            operands = (operation.operands[e.at] for e in arrays if e.is_operand)
            others = [dataflow.origin_of(each)[0] for each in operands]
            others += [mlir.parent_of(operation)] * (operation.name == "stablehlo.return")
            for other in split.keys() & set(map(program.place_of, others)):
                neighbours[place].add(other)
                neighbours[other].add(place)
        while split:
            waiting, region = [next(iter(split))], {}
            for place in waiting:
                if place in split:
                    region[place] = split.pop(place)
                    waiting += neighbours[place]
            yield region

    def _costs_more(self, region: dict[int, list[NewlySplit]], plans: Sequence[int]) -> bool:
        results = [each for place in plans for each in region[place] if not each.is_operand]
        is_large = any(stablehlo.bytes_of(e.ours) > self.whole_array_bytes for e in results)
        uses = [use for place, arrays in region.items() for use in self._uses(place, arrays)]
        gathers = [each for each in uses if each.need is _Need.GATHER]
        small = [each for each in uses if each.need is _Need.SMALL_EXCHANGE]
        if is_large:  # Time may be spent to keep it sharded.
            gathers = [e for e in gathers if stablehlo.bytes_of(e.value) > self.whole_array_bytes]
            small = []
        makers = [self.source.operations[place] for place in plans]
        sizes = sum(stablehlo.bytes_of(each.ours) for each in results)
        most_small = max(
            _SMALL_EXCHANGES_FOR_A_RESULT * len(results), sizes / _BYTES_LIKE_A_MESSAGE
        )
        return (
            len({each.value for each in gathers}) > len(results)
            or len(small) > most_small
            or sum(map(_bytes_moved, small)) > (_SLACK_BESIDE_A_GATHER if gathers else 1) * sizes
            or any(_runs_more_often(each.operation, makers) for each in (*gathers, *small))
        )

    def _is_replicated_anyway(
        self, region: dict[int, list[NewlySplit]], plans: Sequence[int]
    ) -> bool:
        """These plans only make room, and gain nothing if as much is then gathered."""
        results = [each.ours for place in plans for each in region[place] if not each.is_operand]
        uses = (use for place, arrays in region.items() for use in self._uses(place, arrays))
        gathered = {each.value for each in uses if each.need is _Need.GATHER}
        sizes = list(map(stablehlo.bytes_of, results))
        large = [each for each in sizes if each > self.whole_array_bytes]
        return sum(map(stablehlo.bytes_of, gathered)) >= sum(large or sizes) > 0

    def _uses(self, place: int, arrays: Sequence[NewlySplit]) -> Iterator[_Use]:
        operation = self.source.operations[place]
        for each in (each for each in arrays if each.is_operand):
            yield _Use(operation, operation.operands[each.at], self._need(place, each))

    def _need(self, place: int, operand: NewlySplit) -> _Need:
        copy = self.ours.operations[place]
        if place in self.taken:  # A plan that shares work pays for its moves by that.
            return _Need.SMALL_EXCHANGE if copy.name in _COPIES else _Need.NOTHING
        if copy.name == "func.return":
            wanted = shardy.sharding_of_end(self.stock.main, "res_attrs", operand.at)
            return _Need.NOTHING if shardy.axes_of(wanted) else _Need.GATHER
        if copy.name in dataflow.PASSING_ON:
            return _Need.NOTHING
        if place in self.run_replicated or copy.name == "stablehlo.custom_call":
            return _Need.GATHER
        if copy.name in _FIXED_WINDOWS | _MOVING_WINDOWS and self._changes_size(copy, operand.ours):
            return _Need.GATHER if copy.name in _MOVING_WINDOWS else _Need.SMALL_EXCHANGE
        if copy.name == "stablehlo.gather" and operand.at == 0:  # However its result is split.
            return _Need.SMALL_EXCHANGE
        if any(operand.axes <= self.ours.axes_of(each) for each in copy.results):
            return _Need.SMALL_EXCHANGE if copy.name == "stablehlo.reverse" else _Need.NOTHING
        return _Need.SMALL_EXCHANGE if copy.name in _SUMS else _Need.GATHER

    def _changes_size(self, operation: ir.Operation, operand: Value) -> bool:
        """Says whether it resizes a dimension along which the operand is split."""
        if not (array := self.ours.array(operand)):
            return True
        shapes = (each.type.shape for each in (*operation.operands, *operation.results))
        others = [each for each in shapes if len(each) == len(array.shape)]
        split = [at for at, axes in enumerate(array.spec) if axes]
        return any(each[at] != array.shape[at] for each in others for at in split)


def _bytes_moved(use: _Use) -> float:
    """Estimates an exchange that is small for most shapes: a sum's result, or a slice's halo."""
    results = use.operation.results
    if use.operation.name in _SUMS:
        return 2 * sum(map(stablehlo.bytes_of, results))
    if use.operation.name == "stablehlo.reverse":
        return stablehlo.bytes_of(use.value)
    if use.operation.name != "stablehlo.slice":
        return 0
    kept = stablehlo.bytes_of(results[0])
    return min(kept, stablehlo.bytes_of(use.value) - kept)


def _runs_more_often(operation: ir.Operation, makers: Sequence[ir.Operation]) -> bool:
    """Whether it is in a loop, and a turn of that may run it without any of the makers."""
    around = list(dataflow.control_flow_around(operation))
    loop = next((each for each in around if each.name == dataflow.LOOP), None)
    inside = around[: around.index(loop) + 1] if loop else []
    return bool(loop) and not any(mlir.parent_of(each) in inside for each in makers)
