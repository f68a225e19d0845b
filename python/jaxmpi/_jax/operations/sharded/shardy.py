"""Reads and writes the attributes by which Shardy, XLA's pass, says how arrays are split."""

from typing import NamedTuple

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy

from jaxmpi._jax.operations.sharded import dataflow
from jaxmpi._jax.operations.sharded.rule import Mesh
from jaxmpi._jax.operations.sharded.shards import Spec
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

_SHARDING = "sdy.sharding"
ENDS = ("arg_attrs", "res_attrs")  # A function's tables for its arguments and its results.


class Pin(NamedTuple):
    """A sharding constraint on one array of the operation at a place."""

    place: int
    operand: int | None  # None stands for its only result.
    mesh: Mesh
    spec: Spec


def meshes_of(module: ir.Module) -> dict[str, Mesh]:
    """Gives them by reference, if their devices are in the order that `lax.axis_index` assumes."""
    found = {}
    for name, each in mlir.symbols_of(module, "sdy.mesh").items():
        mesh = sdy.MeshAttr(each.attributes["mesh"])
        if mesh.axes and not mesh.device_ids:
            sizes = tuple((axis.name, axis.size) for axis in map(sdy.MeshAxisAttr, mesh.axes))
            found[str(ir.FlatSymbolRefAttr.get(name, module.context))] = Mesh(name, sizes)
    return found


def sharding_of(value: Value) -> sdy.TensorShardingAttr | None:
    """None stands for a replicated one."""
    maker, at = dataflow.origin_of(value)
    if maker.name == "func.func":
        return sharding_of_end(maker, "arg_attrs", at)
    if "sharding" in maker.attributes:
        return sdy.TensorShardingAttr(maker.attributes["sharding"])
    for name in (_SHARDING, "out_shardings"):
        if name in maker.attributes:
            all = sdy.TensorShardingPerValueAttr(maker.attributes[name]).shardings
            return sdy.TensorShardingAttr(all[at])
    return None


def axes_of(sharding: sdy.TensorShardingAttr | None) -> set[str]:
    return {axis.name for axes in _axes_by_dimension(sharding) for axis in axes}


def spec_of(sharding: sdy.TensorShardingAttr, mesh: Mesh, *, roughly: bool) -> Spec | None:
    """Gives None if it is a sum that has yet to be made, or is split over part of an axis.

    `roughly` leaves such parts out instead.
    """
    axes, sizes = _axes_by_dimension(sharding), dict(mesh.sizes)
    has_parts = any(axis.sub_axis_info for each in axes for axis in each)
    if sharding.unreduced_axes or (has_parts and not roughly):
        return None
    whole = ([axis.name for axis in each if not axis.sub_axis_info] for each in axes)
    return tuple(tuple(name for name in names if sizes[name] > 1) for names in whole)


def shardings_of_ends(function: ir.Operation, table: str) -> list[sdy.TensorShardingAttr | None]:
    return [sharding_of_end(function, table, at) for at in range(len(_types(function, table)))]


def pin_ends(main: ir.Operation, stock: ir.Operation, ours: ir.Operation) -> None:
    """Has a program take and return its arrays as in stock JAX.

    `stock` and `ours` are its main function after Shardy's pass, without and with our plans.
    """
    for table in ENDS:
        types = _types(main, table)
        entries: list[dict[str, ir.Attribute]] = [{} for _ in types]
        if table in main.attributes:
            entries = list(map(mlir.entries_of, mlir.items(main, table)))
        wanted, found = shardings_of_ends(stock, table), shardings_of_ends(ours, table)
        for entry, type, want, have in zip(entries, types, wanted, found, strict=True):
            may_change = str(want) != str(have) or not axes_of(want)
            if not may_change or _SHARDING in entry:
                continue
            if want:
                entry[_SHARDING] = want
            elif have:
                replicated = ((),) * ir.ShapedType(type).rank
                entry[_SHARDING] = _sharding(have.mesh_or_ref, replicated)
        main.attributes[table] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, entries)))


def sharding_for(mesh: Mesh, spec: Spec) -> sdy.TensorShardingAttr:
    return _sharding(ir.FlatSymbolRefAttr.get(mesh.name), spec)


def constrain(operation: ir.Operation, pin: Pin) -> None:
    sharding = sharding_for(pin.mesh, pin.spec)
    if pin.operand is None:
        with operation.location, ir.InsertionPoint.after(operation):
            constraint = sdy.ShardingConstraintOp(operation.result, sharding)
        operation.result.replace_all_uses_except(constraint.result, constraint.operation)
    else:
        with operation.location, ir.InsertionPoint(operation):
            constraint = sdy.ShardingConstraintOp(operation.operands[pin.operand], sharding)
        operation.operands[pin.operand] = constraint.result


def _axes_by_dimension(sharding: sdy.TensorShardingAttr | None) -> list[list[sdy.AxisRefAttr]]:
    dimensions = map(sdy.DimensionShardingAttr, sharding.dimension_shardings if sharding else ())
    return [list(map(sdy.AxisRefAttr, each.axes)) for each in dimensions]


def _types(function: ir.Operation, table: str) -> list[ir.Type]:
    type = mlir.type_of_function(function)
    return type.inputs if table == "arg_attrs" else type.results


def sharding_of_end(function: ir.Operation, table: str, at: int) -> sdy.TensorShardingAttr | None:
    if table not in function.attributes:
        return None
    entries = ir.DictAttr(ir.ArrayAttr(function.attributes[table])[at])
    return sdy.TensorShardingAttr(entries[_SHARDING]) if _SHARDING in entries else None


def _sharding(mesh: ir.Attribute, spec: Spec) -> sdy.TensorShardingAttr:
    axes = [list(map(sdy.AxisRefAttr.get, each)) for each in spec]
    return sdy.TensorShardingAttr.get(mesh, [sdy.DimensionShardingAttr.get(a, True) for a in axes])
