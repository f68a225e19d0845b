"""Keeps the values of different ranks from mixing.

In stock JAX each rank computes a replicated array by itself, so in

    jnp.linalg.solve(x.T @ x + shift * jnp.eye(n), b)

a rank may have its own `shift`. Once we split that matrix, each rank computes a part for all. So
whatever feeds an array that only we split has to be the same on all ranks. The constants go into a
digest, which the ranks compare before the first run. The arguments are compared in every run.
"""

import collections
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxlib.mlir import ir

from jaxmpi._jax.compiler.digest import digest
from jaxmpi._jax.operations.sharded import (
    costs,
    dataflow,
    kernels,
    lowering,
    program,
    resharding,
    shardy,
    stablehlo,
)
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.rule import Array, Mesh
from jaxmpi._jax.operations.sharded.selection import Selection
from jaxmpi._jax.operations.sharded.shards import Axes
from jaxmpi._jax.private import mlir


class _Input(NamedTuple):
    """A value that is only known when the program runs."""

    value: Any
    array: Array
    axes: Axes  # Of the mesh. The devices along these must have the same.
    name: str


class Agreement:
    """What the ranks have to agree on, for one selection of plans."""

    def __init__(self, source: Program, selection: Selection, mesh: Mesh) -> None:
        self._program, self._stock, self._mesh = source, selection.stock, mesh
        steps: list[object] = []
        unknown: dict[Any, Axes] = collections.defaultdict(tuple)
        for axis, operations in sorted(_shared_operations(selection).items()):
            steps += map(self._signature, operations)
            for value in _replicated_ancestors(operations, axis):
                if _is_input(value):
                    unknown[value] += (axis,)
                else:
                    maker, at = dataflow.origin_of(value)
                    steps.append((self._signature(maker), at))
        self.digest = digest(steps)
        self._inputs = [self._input(*each) for each in unknown.items() if _has_elements(each[0])]

    @property
    def seconds(self) -> float:
        """That the comparison adds to each run."""
        return costs.copy(sum(each.array.bytes for each in self._inputs)).work

    def add_checks(self) -> None:
        """One for all arguments, and one after each operation that we cannot see into."""
        groups: dict[tuple[Any, Axes], list[_Input]] = collections.defaultdict(list)
        for each in self._inputs:
            groups[stablehlo.maker_of(each.value), each.axes].append(each)
        first = self._program.main.regions[0].blocks[0].operations[0]
        for (maker, axes), inputs in groups.items():
            with lowering.tracing(self._mesh):
                check = functools.partial(_compare, inputs, axes)
                text = str(stablehlo.lower(check, [each.array for each in inputs]))
            where = ir.InsertionPoint.after(maker) if maker else ir.InsertionPoint(first)
            with (maker or first).location, where:
                values = [each.value for each in inputs]
                stablehlo.add_call(self._program.module, text, self._mesh.name, values)

    def _signature(self, copy: Any) -> object:
        """Loops and branches are described by the values that pass through them."""
        place = program.place_of(copy)
        operation = copy if place is None else self._program.operations[place]
        if operation.name in stablehlo.CONTROL_FLOW:
            return operation.name
        return digest(stablehlo.signature_of(operation), stablehlo.steps_in(operation))

    def _input(self, copy: Any, axes: Axes) -> _Input:
        maker, at = dataflow.origin_of(copy)
        place, array = program.place_of(maker), self._stock.array(copy)
        if not array:
            raise NotImplementedError("a replicated input is split over part of a mesh's axis")
        if place is None:
            value = self._program.main.regions[0].blocks[0].arguments[at]
            named = re.match(r'loc\("(.+?)"', str(value.location))
            name = f"the argument `{named[1]}`" if named else "an argument"
        else:
            value = self._program.operations[place].results[at]
            name = "the result of a callback, a foreign function or a shard_map"
        function = mlir.name_of(self._program.module)
        return _Input(value, array, axes, f"{name} ({stablehlo.type_of(value)}) in `{function}`")


def _shared_operations(selection: Selection) -> Mapping[str, list[Any]]:
    """For each axis of the mesh, the operations whose work its devices share only in our program.

    They are those of the copy that has stock JAX's shardings.
    """
    found: dict[str, list[Any]] = collections.defaultdict(list)
    taken = selection.taken
    for place, ours in selection.ours.operations.items():
        stock, axes = selection.stock.operations.get(place), set()
        if place in taken and taken[place][1].estimate.communicates:
            plan = taken[place][1].estimate.plan
            axes |= {axis for spec in (*plan.operands, *plan.results) for a in spec for axis in a}
        if stock and selection.ours is not selection.stock and not _only_passes_on(stock):
            for new, old in zip(_values_of(ours), _values_of(stock), strict=True):
                axes |= _axes_of(new) - _axes_of(old)
        for axis in axes if stock else ():
            found[axis].append(stock)
    return found


def _only_passes_on(operation: Any) -> bool:
    return operation.name in (*stablehlo.CONTROL_FLOW, "stablehlo.return", "func.return")


def _values_of(operation: Any) -> list[Any]:
    return [*operation.operands, *operation.results]


def _axes_of(value: Any) -> set[str]:
    return shardy.axes_of(shardy.sharding_of(value))


def _replicated_ancestors(operations: Sequence[Any], axis: str) -> Iterator[Any]:
    """What feeds these operations, and is computed by each device along the axis for itself."""

    def is_replicated(value: Any) -> bool:
        return axis not in _axes_of(value)

    values = [operand for each in operations for operand in each.operands]
    for each in operations:
        for control in dataflow.control_flow_around(each):
            values += dataflow.conditions_of(control)
    all = dataflow.ancestors_of(values, lambda each: is_replicated(each) and not _is_input(each))
    return filter(is_replicated, all)


def _is_input(value: Any) -> bool:
    maker, _ = dataflow.origin_of(value)
    return maker.name == "func.func" or stablehlo.is_opaque(maker)


def _has_elements(value: Any) -> bool:
    return stablehlo.is_array(value) and stablehlo.bytes_of(value) > 0


def _compare(inputs: Sequence[_Input], axes: Axes, *arrays: jax.Array) -> None:
    def on_shards(*local: jax.Array) -> None:
        own = kernels.digests(local)
        greatest, inverted_least = lax.pmax(jnp.stack([own, ~own]), axes)
        kernels.require_agreement(greatest == ~inverted_least, [each.name for each in inputs])

    specs = tuple(resharding.partition_spec(each.array.spec) for each in inputs)
    pairs = zip(arrays, inputs, strict=True)
    given = [lowering.given_to_body(array, each.array, each.array.spec) for array, each in pairs]
    jax.shard_map(on_shards, in_specs=specs, out_specs=None, check_vma=False)(*given)
