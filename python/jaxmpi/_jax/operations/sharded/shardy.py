"""Reads and writes the attributes by which Shardy, XLA's pass, says how arrays are split."""

from typing import Any, NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from jaxmpi._jax.operations.sharded import dataflow, stablehlo
from jaxmpi._jax.operations.sharded.rule import Mesh
from jaxmpi._jax.operations.sharded.shards import Spec

_SHARDING = "sdy.sharding"
ENDS = ("arg_attrs", "res_attrs")  # A function's tables for its arguments and its results.


class Pin(NamedTuple):
    """A sharding constraint on one array of the operation at a place."""

    place: int
    operand: int | None  # None stands for its only result.
    mesh: Mesh
    spec: Spec


def meshes_of(module: Any) -> dict[str, Mesh]:
    """By reference. Only those with the devices in the order that `lax.axis_index` assumes."""
    found = {}
    for name, each in stablehlo.symbols_of(module, "sdy.mesh").items():
        mesh = sdy.MeshAttr(each.attributes["mesh"])
        if mesh.axes and not mesh.device_ids:
            sizes = tuple((axis.name, axis.size) for axis in map(sdy.MeshAxisAttr, mesh.axes))
            found[str(ir.FlatSymbolRefAttr.get(name, module.context))] = Mesh(name, sizes)
    return found


def sharding_of(value: Any) -> Any:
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


def axes_of(sharding: Any) -> set[str]:
    return {axis.name for axes in _axes_by_dimension(sharding) for axis in axes}


def spec_of(sharding: Any, mesh: Mesh, *, roughly: bool) -> Spec | None:
    """None if it is a sum that has yet to be made, or is split over part of an axis.

    `roughly` leaves such parts out instead.
    """
    axes, sizes = _axes_by_dimension(sharding), dict(mesh.sizes)
    has_parts = any(axis.sub_axis_info for each in axes for axis in each)
    if sharding.unreduced_axes or (has_parts and not roughly):
        return None
    whole = ([axis.name for axis in each if not axis.sub_axis_info] for each in axes)
    return tuple(tuple(name for name in names if sizes[name] > 1) for names in whole)


def shardings_of_ends(function: Any, table: str) -> list[Any]:
    return [sharding_of_end(function, table, at) for at in range(len(_types(function, table)))]


def pin_ends(main: Any, stock: Any, ours: Any) -> None:
    """Has a program take and return its arrays as in stock JAX.

    `stock` and `ours` are its main function after Shardy's pass, without and with our plans.
    """
    for table in ENDS:
        types = _types(main, table)
        known = main.attributes[table] if table in main.attributes else [()] * len(types)
        entries = [{each.name: each.attr for each in entry} for entry in known]
        wanted, found = shardings_of_ends(stock, table), shardings_of_ends(ours, table)
        for entry, type, want, have in zip(entries, types, wanted, found, strict=True):
            may_change = (want or have) and (str(want) != str(have) or not axes_of(want))
            if may_change and _SHARDING not in entry:
                entry[_SHARDING] = want or _sharding(have.mesh_or_ref, ((),) * type.rank)
        main.attributes[table] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, entries)))


def sharding_for(mesh: Mesh, spec: Spec) -> Any:
    return _sharding(ir.FlatSymbolRefAttr.get(mesh.name), spec)


def constrain(operation: Any, pin: Pin) -> None:
    sharding = sharding_for(pin.mesh, pin.spec)
    if pin.operand is None:
        with operation.location, ir.InsertionPoint.after(operation):
            constraint = sdy.ShardingConstraintOp(operation.result, sharding)
        operation.result.replace_all_uses_except(constraint.result, constraint.operation)
    else:
        with operation.location, ir.InsertionPoint(operation):
            constraint = sdy.ShardingConstraintOp(operation.operands[pin.operand], sharding)
        operation.operands[pin.operand] = constraint.result


def _axes_by_dimension(sharding: Any) -> list[list[Any]]:
    dimensions = map(sdy.DimensionShardingAttr, sharding.dimension_shardings if sharding else ())
    return [list(map(sdy.AxisRefAttr, each.axes)) for each in dimensions]


def _types(function: Any, table: str) -> Any:
    type = function.opview.type
    return type.inputs if table == "arg_attrs" else type.results


def sharding_of_end(function: Any, table: str, at: int) -> Any:
    entries = function.attributes[table][at] if table in function.attributes else {}
    return sdy.TensorShardingAttr(entries[_SHARDING]) if _SHARDING in entries else None


def _sharding(mesh: Any, spec: Spec) -> Any:
    axes = [list(map(sdy.AxisRefAttr.get, each)) for each in spec]
    return sdy.TensorShardingAttr.get(mesh, [sdy.DimensionShardingAttr.get(a, True) for a in axes])
