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
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.compiler.identity.digest import digest
from jaxmpi._jax.operations.sharded import (
    costs,
    dataflow,
    kernels,
    lowering,
    program,
    resharding,
    stablehlo,
)
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.propagation import MeshAxis
from jaxmpi._jax.operations.sharded.rule import Array, Mesh
from jaxmpi._jax.operations.sharded.selection import Selection
from jaxmpi._jax.operations.sharded.shards import Axes
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value
from jaxmpi._jax.programs.callbacks import runs_on_one_device


class _Input(NamedTuple):
    """A value that is only known when the program runs."""

    value: Value
    array: Array
    mesh: Mesh
    axes: Axes  # Of the mesh. The devices along these must have the same.
    name: str


class Agreement:
    """What the ranks have to agree on, for one selection of plans."""

    def __init__(self, source: Program, selection: Selection) -> None:
        self._program, self._stock = source, selection.stock
        steps: list[object] = []
        unknown: dict[tuple[Value, Mesh], Axes] = collections.defaultdict(tuple)
        # The values are numbered as they come up, so that the digest says what feeds what, and
        # does not change with the rest of the program.
        numbers: dict[Value, int] = {}

        def numbered(values: Iterable[Value]) -> list[int]:
            return [numbers.setdefault(each, len(numbers)) for each in values]

        for (mesh, axis), shared in _shared_work(selection).items():
            assert mesh, "no rule splits an array on such a mesh"
            steps += [(self._signature(each), numbered(each.results)) for each in shared.operations]
            steps.append(numbered(shared.values))
            for value in self._replicated_ancestors(shared.values, MeshAxis(mesh, axis)):
                maker, at = dataflow.origin_of(value)
                if not _is_input(value):
                    steps.append((self._signature(maker), at, numbered(dataflow.sources_of(value))))
                elif stablehlo.is_array(value) and stablehlo.bytes_of(value):
                    unknown[value, mesh] += (axis,)
        self.digest = digest(steps)
        self._inputs = [self._input(value, mesh, axes) for (value, mesh), axes in unknown.items()]

    @property
    def seconds(self) -> float:
        """Estimates the time that the comparison adds to each run."""
        return costs.copy(sum(each.array.bytes for each in self._inputs)).work

    def add_checks(self) -> None:
        """One for all arguments, and one after each operation that we cannot see into."""
        groups: dict[tuple[ir.Operation | None, Mesh, Axes], list[_Input]] = (
            collections.defaultdict(list)
        )
        for each in self._inputs:
            groups[mlir.maker_of(each.value), each.mesh, each.axes].append(each)
        first = self._program.main.regions[0].blocks[0].operations[0]
        for (maker, mesh, axes), inputs in groups.items():
            with lowering.tracing(mesh):
                check = functools.partial(_compare, inputs, axes)
                text = str(stablehlo.lower(check, [each.array for each in inputs]))
            where = ir.InsertionPoint.after(maker) if maker else ir.InsertionPoint(first)
            with (maker or first).location, where:
                values = [each.value for each in inputs]
                stablehlo.add_call(self._program.module, text, mesh.name, values)

    def _replicated_ancestors(self, values: Sequence[Value], axis: MeshAxis) -> Iterator[Value]:
        """These values and what feeds them, as far as each device along the axis has its own."""

        def is_replicated(value: Value) -> bool:
            axes = self._stock.axes_of(value)
            return axis not in axes and all(each.mesh == axis.mesh for each in axes)

        found = dataflow.ancestors_of(values, lambda e: is_replicated(e) and not _is_input(e))
        # A callback's result needs no check, as XLA sends the same one to all devices.
        own = (each for each in found if not runs_on_one_device(dataflow.origin_of(each)[0]))
        return filter(is_replicated, own)

    def _signature(self, copy: ir.Operation) -> object:
        """Loops and branches are described by the values that pass through them."""
        place = program.place_of(copy)
        operation = copy if place is None else self._program.operations[place]
        if operation.name in stablehlo.CONTROL_FLOW:
            return operation.name
        return digest(stablehlo.signature_of(operation), stablehlo.steps_in(operation))

    def _input(self, copy: Value, mesh: Mesh, axes: Axes) -> _Input:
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
        name += f" ({stablehlo.type_of(value)}) in `{function}`"
        return _Input(value, array, mesh, axes, name)


class _Shared(NamedTuple):
    """What the devices along an axis compute together only in our program.

    These are parts of the copy that has stock JAX's shardings.
    """

    operations: list[ir.Operation]
    values: list[Value]  # What those take, and what decides whether they run.


def _shared_work(selection: Selection) -> Mapping[MeshAxis, _Shared]:
    found: dict[MeshAxis, _Shared] = collections.defaultdict(lambda: _Shared([], []))
    for place, operation in selection.stock.operations.items():
        split = selection.ours.newly_split(selection.stock, place)
        if operation.name in dataflow.PASSING_ON:
            for each in split:
                for axis in sorted(each.axes):
                    found[axis].values.append(each.stock)
            continue
        axes = _axes_of_plan(selection, place).union(*(each.axes for each in split))
        taken = selection.taken_at(place)
        own = taken[1].estimate.plan.own_operands if taken and not split else ()
        for axis in sorted(axes):
            found[axis].operations.append(operation)
            found[axis].values.extend(e for at, e in enumerate(operation.operands) if at not in own)
            for control in dataflow.control_flow_around(operation):
                found[axis].values.extend(dataflow.conditions_of(control))
    return found


def _axes_of_plan(selection: Selection, place: int) -> set[MeshAxis]:
    """Gives the axes along which the plan that is taken there communicates."""
    site, decision = selection.taken_at(place) or (None, None)
    if not (site and decision and decision.estimate.communicates):
        return set()
    specs = *decision.estimate.plan.operands, *decision.estimate.plan.results
    return {MeshAxis(site.mesh, axis) for spec in specs for axes in spec for axis in axes}


def _is_input(value: Value) -> bool:
    maker, _ = dataflow.origin_of(value)
    return maker.name == "func.func" or stablehlo.is_opaque(maker)


def _compare(inputs: Sequence[_Input], axes: Axes, *arrays: jax.Array) -> None:
    def on_shards(*local: jax.Array) -> None:
        own = kernels.digests(local)
        greatest, inverted_least = lax.pmax(jnp.stack([own, ~own]), axes)
        kernels.require_agreement(greatest == ~inverted_least, [each.name for each in inputs])

    specs = tuple(resharding.partition_spec(each.array.spec) for each in inputs)
    pairs = zip(arrays, inputs, strict=True)
    given = [lowering.given_to_body(array, each.array, each.array.spec) for array, each in pairs]
    jax.shard_map(on_shards, in_specs=specs, out_specs=None, check_vma=False)(*given)
