"""Finds out how XLA will split a program's arrays, by running its pass, Shardy, on a copy."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy
from jaxlib.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import stablehlo
from jaxmpi._jax.operations.sharded.rule import Array, Layout
from jaxmpi._jax.private import mlir

_SHARDING, _RULE, _TAG = "sdy.sharding", "sdy.sharding_rule", "jaxmpi.place"


class Mesh(NamedTuple):
    name: str
    axes: tuple[tuple[str, int], ...]


class Split(NamedTuple):
    """Of one operation."""

    mesh: Mesh
    operands: tuple[Array, ...]
    results: tuple[Array, ...]


class Propagation:
    """The results of the operations in `kept` are split as their operands are."""

    def __init__(self, module: Any, operations: Sequence[Any], kept: Iterable[Any] = ()) -> None:
        kept = set(kept)
        for place, each in enumerate(operations):
            each.attributes[_TAG] = ir.DenseI64ArrayAttr.get([place, each in kept])
        copy = mlir.copy_of(module)
        for each in operations:
            del each.attributes[_TAG]
        stablehlo.inline_calls(copy)  # As XLA does.
        for each in mlir.operations(copy):
            _prepare(each)
        stablehlo.run_passes(copy, "sdy-propagation-pipeline")
        self._meshes = meshes_of(module)
        tagged = (each for each in mlir.operations(copy) if _TAG in each.attributes)
        found = {operations[each.attributes[_TAG][0]]: self._split(each) for each in tagged}
        # Without those that are dead, whole, or split in a way that no rule covers. An operation's
        # hash changes with its operands, so look none up after an edit of those.
        self.splits = {each: split for each in operations if (split := found.get(each))}
        main = stablehlo.symbols_of(copy)["main"].opview
        self.outputs = [_entry(main, "res_attrs", at) for at in range(len(main.type.results))]
        ends = [*main.arguments, *list(main.entry_block.operations)[-1].operands]
        shardings = [*map(_sharding_of, main.arguments), *self.outputs]
        self.inputs_and_outputs = [
            array
            for value, sharding in zip(ends, shardings, strict=True)
            if sharding and _names_an_axis(sharding) and (array := self._array(value, sharding))
        ]

    def _split(self, operation: Any) -> Split | None:
        values = [*operation.operands, *operation.results]
        shardings = list(map(_sharding_of, values))
        arrays = list(filter(None, map(self._array, values, shardings)))
        names = {str(each.mesh_or_ref) for each in shardings if each and _names_an_axis(each)}
        if len(names) != 1 or len(arrays) < len(values):
            return None
        count = len(operation.operands)
        return Split(self._meshes[names.pop()], tuple(arrays[:count]), tuple(arrays[count:]))

    def _array(self, value: Any, sharding: Any) -> Array | None:
        layout: Layout = ((),) * value.type.rank
        if sharding and (_names_an_axis(sharding) or sharding.unreduced_axes):
            mesh = self._meshes.get(str(sharding.mesh_or_ref))
            axes = _axes_in(sharding)
            is_partial = any(axis.sub_axis_info for each in axes for axis in each)
            if not mesh or is_partial or sharding.unreduced_axes:
                return None
            sizes = dict(mesh.axes)
            layout = tuple(tuple(a.name for a in each if sizes[a.name] > 1) for each in axes)
        return Array(tuple(value.type.shape), stablehlo.dtype_of(value), layout)


def split_broadcasts(module: Any) -> None:
    """XLA drops a dimension of size 1 before it repeats along it, and Shardy must see that."""
    for each in mlir.operations(module, "stablehlo.broadcast_in_dim"):
        dims, shape = stablehlo.numbers(each, "broadcast_dimensions"), each.result.type.shape
        kept = [
            at
            for at, size in zip(dims, each.operands[0].type.shape, strict=True)
            if size == shape[at]
        ]
        if len(kept) < len(dims):
            with each.location, ir.InsertionPoint(each):
                type = ir.RankedTensorType.get(
                    [shape[at] for at in kept], each.result.type.element_type
                )
                each.operands[0] = dialect.reshape(type, each.operands[0])
            each.attributes["broadcast_dimensions"] = ir.DenseI64ArrayAttr.get(kept)


def meshes_of(module: Any) -> dict[str, Mesh]:
    """By reference. Only those with the devices in the order that `lax.axis_index` assumes."""
    found = {}
    for name, each in stablehlo.symbols_of(module, "sdy.mesh").items():
        if not (mesh := sdy.MeshAttr(each.attributes["mesh"])).device_ids:
            axes = map(sdy.MeshAxisAttr, mesh.axes)
            found[str(ir.FlatSymbolRefAttr.get(name, module.context))] = Mesh(
                name, tuple((axis.name, axis.size) for axis in axes)
            )
    return found


def _axes_in(sharding: Any) -> list[list[Any]]:
    dimensions = map(sdy.DimensionShardingAttr, sharding.dimension_shardings)
    return [list(map(sdy.AxisRefAttr, each.axes)) for each in dimensions]


def _names_an_axis(sharding: Any) -> bool:
    return any(_axes_in(sharding))


def _entry(function: Any, table: str, place: int) -> Any:
    entries = function.attributes[table][place] if table in function.attributes else {}
    return sdy.TensorShardingAttr(entries[_SHARDING]) if _SHARDING in entries else None


def _sharding_of(value: Any) -> Any:
    """None if it is whole."""
    if maker := stablehlo.maker_of(value):
        place = ir.OpResult(value).result_number
    else:
        maker, place = value.owner.owner.operation, ir.BlockArgument(value).arg_number
    if maker.name == "func.func":
        return _entry(maker, "arg_attrs", place)
    if "sharding" in maker.attributes:
        return sdy.TensorShardingAttr(maker.attributes["sharding"])
    for name in (_SHARDING, "out_shardings"):
        if name in maker.attributes:
            all = sdy.TensorShardingPerValueAttr(maker.attributes[name]).shardings
            return sdy.TensorShardingAttr(all[place])
    return None


def _prepare(operation: Any) -> None:
    """Shardy has no rules for CHLO's operations, as XLA has turned those into others by then."""
    if _TAG in operation.attributes and operation.attributes[_TAG][1]:
        _keep_layout(operation)
    elif operation.name == "chlo.top_k":
        _keep_layout(operation, blocked=[operation.operands[0].type.rank - 1])
    elif operation.name.startswith("chlo.") and _is_elementwise(operation):
        _keep_layout(operation)


def _is_elementwise(operation: Any) -> bool:
    return len({tuple(each.type.shape) for each in (*operation.operands, *operation.results)}) == 1


def _keep_layout(operation: Any, blocked: Sequence[int] = ()) -> None:
    """A call of LAPACK also has smaller arrays, which are split on their own."""
    is_call = operation.name == "stablehlo.custom_call"
    shape = (operation.results if is_call else operation.operands)[0].type.shape
    sizes = list(shape)

    def mapping(value: Any) -> Any:
        first = len(sizes) if is_call and value.type.shape != shape else 0
        sizes.extend(value.type.shape if first else ())
        factors = range(first, first + value.type.rank)
        return sdy.TensorMappingAttr.get([sdy.DimMappingAttr.get([each]) for each in factors])

    given, made = (list(map(mapping, each)) for each in (operation.operands, operation.results))
    operation.attributes[_RULE] = sdy.OpShardingRuleAttr.get(
        sizes, given, made, blocked_propagation_factors=blocked, is_custom=is_call
    )


def fix_outputs(module: Any, wanted: Sequence[Any], found: Sequence[Any]) -> None:
    """Has the program return its results with the wanted shardings."""
    main = stablehlo.symbols_of(module)["main"].opview
    known = main.attributes["res_attrs"] if "res_attrs" in main.attributes else [()] * len(wanted)
    tables = [{each.name: each.attr for each in table} for table in known]
    for table, type, want, have in zip(tables, main.type.results, wanted, found, strict=True):
        if (
            (want or have)
            and (str(want) != str(have) or not _names_an_axis(want))
            and _SHARDING not in table
        ):
            table[_SHARDING] = want or _sharding(have.mesh_or_ref, ((),) * type.rank)
    main.attributes["res_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, tables)))


def constrain_operand(operation: Any, mesh: Mesh, layout: Layout) -> None:
    """The first."""
    with operation.location, ir.InsertionPoint(operation):
        sharding = _sharding(ir.FlatSymbolRefAttr.get(mesh.name), layout)
        operation.operands[0] = sdy.ShardingConstraintOp(operation.operands[0], sharding).result


def constrain_result(operation: Any, mesh: Mesh, layout: Layout) -> None:
    with operation.location, ir.InsertionPoint.after(operation):
        sharding = _sharding(ir.FlatSymbolRefAttr.get(mesh.name), layout)
        constraint = sdy.ShardingConstraintOp(operation.result, sharding)
    operation.result.replace_all_uses_except(constraint.result, constraint.operation)


def _sharding(mesh: Any, layout: Layout) -> Any:
    axes = [list(map(sdy.AxisRefAttr.get, each)) for each in layout]
    return sdy.TensorShardingAttr.get(mesh, [sdy.DimensionShardingAttr.get(a, True) for a in axes])
