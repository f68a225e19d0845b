"""Finds out how XLA will split a program's arrays, by running its pass, Shardy, on a copy."""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy

from jaxmpi._jax.operations.sharded import dataflow, program, shardy, stablehlo
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.rule import Array, Mesh, Site, Ties
from jaxmpi._jax.operations.sharded.shardy import Pin
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value


class MeshAxis(NamedTuple):
    mesh: Mesh | None  # None for one whose devices are in an order that no rule covers.
    name: str


class NewlySplit(NamedTuple):
    """An operand or a result that we split over axes over which stock JAX does not."""

    is_operand: bool
    at: int
    ours: Value
    stock: Value
    axes: set[MeshAxis]


class Propagation:
    """The results of the operations at the places in `kept` are split as their operands are.

    Each place comes with the dimensions that this ties together, or with none to mean all of them.
    """

    def __init__(
        self, source: Program, kept: Iterable[tuple[int, Ties]] = (), pins: Iterable[Pin] = ()
    ) -> None:
        self._program, self._module = source, mlir.copy_of(source.module)
        self._meshes = shardy.meshes_of(self._module)
        before = program.by_place(self._module)
        for each in before.values():
            _add_rule_for_chlo(each)
        for place, ties in kept:
            _tie(before[place], ties or _ties_of_equal_arrays(before[place]))
        for pin in pins:
            shardy.constrain(before[pin.place], pin)
        mlir.run_passes(self._module, "sdy-propagation-pipeline")
        # Those of the copy. It lacks the operations that nothing uses.
        self.operations: Mapping[int, ir.Operation] = program.by_place(self._module)
        self.main = mlir.symbols_of(self._module)["main"]

    def site(self, place: int, mesh: Mesh | None = None, *, roughly: bool = False) -> Site | None:
        """Gives None if the operation is unused, or is split in a way that no rule covers.

        It needs `mesh` if none of its arrays is split. `roughly` has an array that is split over
        part of a mesh's axis count as not split over that axis.
        """
        if place not in self.operations:
            return None
        copy, operation = self.operations[place], self._program.operations[place]
        values = [*copy.operands, *copy.results]
        shardings = list(map(shardy.sharding_of, values))
        arrays = list(
            filter(None, map(functools.partial(self._array, roughly=roughly), values, shardings))
        )
        names = {str(each.mesh_or_ref) for each in shardings if each and shardy.axes_of(each)}
        if len(arrays) < len(values) or len(names) > 1:
            return None
        if not (mesh := self._meshes[names.pop()] if names else mesh):
            return None
        operands = tuple(
            array._replace(is_invariant=dataflow.is_invariant(value, operation))
            for array, value in zip(arrays, operation.operands, strict=False)
        )
        return Site(operation, mesh, operands, tuple(arrays[len(operands) :]))

    def array(self, value: Value) -> Array | None:
        """Describes a value of the copy. Gives None if it is split in a way that no rule covers."""
        return self._array(value, shardy.sharding_of(value))

    def axes_of(self, value: Value) -> set[MeshAxis]:
        """Gives the axes over which a value of the copy is split.

        An axis of one device splits nothing.
        """
        sharding = shardy.sharding_of(value)
        mesh = self._meshes.get(str(sharding.mesh_or_ref)) if sharding else None
        names = shardy.axes_of(sharding)
        return {MeshAxis(mesh, each) for each in names if not mesh or (each, 1) not in mesh.sizes}

    def newly_split(self, stock: "Propagation", place: int) -> list[NewlySplit]:
        if self is stock or place not in self.operations or place not in stock.operations:
            return []
        own, other = self.operations[place], stock.operations[place]
        groups = (True, own.operands, other.operands), (False, own.results, other.results)
        return [
            NewlySplit(is_operand, at, new, old, axes)
            for is_operand, *values in groups
            for at, (new, old) in enumerate(zip(*values, strict=True))
            if (axes := self.axes_of(new)) and (axes := axes - stock.axes_of(old))
        ]

    @functools.cached_property
    def sharded_ends(self) -> list[Array]:
        """The program's arguments and results that are split."""
        body = self.main.regions[0]
        values = [*body.blocks[0].arguments, *mlir.returned_by(body)]
        ends = (shardy.shardings_of_ends(self.main, each) for each in shardy.ENDS)
        pairs = zip(values, (sharding for each in ends for sharding in each), strict=True)
        arrays = (self._array(value, each) for value, each in pairs if shardy.axes_of(each))
        return list(filter(None, arrays))

    def follows_collective(self, place: int) -> bool:
        """Whether an operand is replicated although it is computed from a sharded array."""

        def is_passed(value: Value) -> bool:
            return not self.axes_of(value) and not _is_by_hand(value)

        replicated = [each for each in self.operations[place].operands if not self.axes_of(each)]
        return any(
            self.axes_of(each)
            or (_is_by_hand(each) and mlir.names_a_collective(dataflow.origin_of(each)[0]))
            for each in dataflow.ancestors_of(replicated, is_passed)
        )

    def _array(
        self, value: Value, sharding: sdy.TensorShardingAttr | None, *, roughly: bool = False
    ) -> Array | None:
        if not stablehlo.is_array(value):
            return None
        array = Array(tuple(value.type.shape), stablehlo.dtype_of(value), ()).replicated()
        if not sharding or not (shardy.axes_of(sharding) or sharding.unreduced_axes):
            return array
        mesh = self._meshes.get(str(sharding.mesh_or_ref))
        spec = mesh and shardy.spec_of(sharding, mesh, roughly=roughly)
        return array.split_by(spec) if spec else None


def _is_by_hand(value: Value) -> bool:
    return bool(dataflow.origin_of(value)[0].name == stablehlo.SHARD_MAP)


def _add_rule_for_chlo(operation: ir.Operation) -> None:
    """Shardy has no rules for CHLO's operations, as XLA has turned those into others by then."""
    if operation.name == "chlo.top_k":
        given, made = (each[0].type.shape for each in (operation.operands, operation.results))
        _tie(operation, _ties_of_equal_arrays(operation)[: len(given) - (given != made)])
    elif operation.name.startswith("chlo.") and _is_elementwise(operation):
        _tie(operation, _ties_of_equal_arrays(operation))


def _is_elementwise(operation: ir.Operation) -> bool:
    return len({tuple(each.type.shape) for each in (*operation.operands, *operation.results)}) == 1


def _ties_of_equal_arrays(operation: ir.Operation) -> Ties:
    """A call of LAPACK also has smaller arrays, which are split on their own."""
    is_call = operation.name == "stablehlo.custom_call"
    shape = (operation.results if is_call else operation.operands)[0].type.shape
    shapes = [each.type.shape for each in (*operation.operands, *operation.results)]
    tied = [at for at, each in enumerate(shapes) if each == shape or not is_call]
    return tuple(
        tuple((at, dim) for at in tied if dim < len(shapes[at])) for dim in range(len(shape))
    )


def _tie(operation: ir.Operation, ties: Ties) -> None:
    """Shardy calls the dimensions that are split alike a factor."""
    shapes = [each.type.shape for each in (*operation.operands, *operation.results)]
    all = {(at, dim) for at, shape in enumerate(shapes) for dim in range(len(shape))}
    factors = [*ties, *((each,) for each in sorted(all.difference(*ties)))]
    numbers = {each: number for number, factor in enumerate(factors) for each in factor}
    mappings = [
        sdy.TensorMappingAttr.get(
            [sdy.DimMappingAttr.get([numbers[at, dim]]) for dim in range(len(shape))]
        )
        for at, shape in enumerate(shapes)
    ]
    sizes, count = [shapes[at][dim] for (at, dim), *_ in factors], len(operation.operands)
    operation.attributes["sdy.sharding_rule"] = sdy.OpShardingRuleAttr.get(
        sizes,
        mappings[:count],
        mappings[count:],
        is_custom=operation.name == "stablehlo.custom_call",
    )
