"""Reads and edits a program before XLA gets it."""

import io
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxmpi._jax.private.names import module_of

_FRONTEND = "mhlo.frontend_attributes"
_COLLECTIVES = ("stablehlo.all_", "stablehlo.collective_", "stablehlo.reduce_scatter")


def frontend_attributes(module: Any) -> dict[str, Any]:
    """Of an MLIR module. XLA copies them into the program that it compiles."""
    attributes = module.operation.attributes
    found = attributes[_FRONTEND] if _FRONTEND in attributes else ()  # noqa: SIM401
    return {found[place].name: found[place].attr for place in range(len(found))}


def with_frontend_attribute(module: Any, name: str, text: str) -> Any:
    set_frontend_attribute(copy := copy_of(module), name, text)
    return copy


def set_frontend_attribute(holder: Any, name: str, text: str) -> None:
    """Of a module or an operation."""
    ir = module_of("lib.mlir").ir
    with holder.context:
        all = frontend_attributes(holder) | {name: ir.StringAttr.get(text)}
        holder.operation.attributes[_FRONTEND] = ir.DictAttr.get(all)


def are_alike(first: Any, second: Any) -> bool:
    """Whether two operations give the same results for the same operands.

    Of those with a region, only a reduction by one plain step is compared.
    """

    def facts(operation: Any) -> list[Any]:
        named = [(each, operation.attributes[each]) for each in sorted(attribute_names(operation))]
        types = [each.type for each in (*operation.operands, *operation.results)]
        return [operation.name, named, types]

    def plain_step(operation: Any) -> list[Any] | None:
        block = operation.regions[0].blocks[0]
        step, *others = block.operations
        is_plain = len(others) == 1 and list(step.operands) == list(block.arguments)
        return facts(step) if is_plain and operation.name == "stablehlo.reduce" else None

    if facts(first) != facts(second):
        return False
    if not len(first.regions):
        return True
    return plain_step(first) is not None and plain_step(first) == plain_step(second)


def bytes_without_locations(module: Any) -> bytes:
    """Of an MLIR module. They do not depend on where it was traced."""
    file = io.BytesIO()
    with module.context:
        clone = module.operation.clone(ip=False)
        passes = module_of("lib.mlir").passmanager.PassManager
        passes.parse("builtin.module(strip-debuginfo)").run(clone.operation)
        clone.operation.write_bytecode(file=file)
    return file.getvalue()


def operations(module: Any, name: str | None = None) -> list[Any]:
    """All of an MLIR module, or those that have this name. Each comes after its operands'."""
    found, go_on = [], module_of("lib.mlir").ir.WalkResult.ADVANCE

    def visit(operation: Any) -> Any:
        if name is None or operation.name == name:
            found.append(operation)
        return go_on

    module.operation.walk(visit)
    return found


def returned_by(region: Any) -> list[Any]:
    steps = region.blocks[0].operations
    return list(steps[len(steps) - 1].operands)


def made_by(value: Any, name: str) -> Any:
    """The operation that makes it, if that has this name."""
    return value.owner.operation if getattr(value.owner, "name", None) == name else None


def names_a_collective(module: Any) -> bool:
    """Of an MLIR module, or of one operation with all that is inside it."""
    return any(each.name.startswith(_COLLECTIVES) for each in operations(module))


def copy_of(module: Any) -> Any:
    file = io.BytesIO()
    module.operation.write_bytecode(file=file)
    return module_of("lib.mlir").ir.Module.parse(file.getvalue(), module.context)


def name_of(module: Any) -> str:
    """That of the script's function."""
    return str(module.operation.attributes["sym_name"].value).removeprefix("jit_")


def with_static_shapes(module: Any, polymorphism: Any) -> Any:
    """JAX fills in the sizes of a function that was exported for any shape only as it compiles."""
    if polymorphism and polymorphism.uses_dim_vars:
        return module_of("interpreters.mlir").refine_polymorphic_shapes(module)
    return module


def inline(call: Any, function: Any) -> None:
    """The function's operations get locations that name the line of the call."""
    ir, extension = module_of("lib.mlir").ir, module_of("lib").jax_mlir_ext
    with ir.InsertionPoint(call):
        results = extension.inlined_func_call(function, list(call.operands), call.location)
    replace(call, results)


def replace(operation: Any, values: Iterable[Any]) -> None:
    """Erases it, and gives its users these values in place of its results."""
    for old, new in zip(operation.results, values, strict=True):
        old.replace_all_uses_with(new)
    operation.erase()


def attribute_names(operation: Any) -> set[str]:
    return {operation.attributes[place].name for place in range(len(operation.attributes))}


def is_on_one_device(operation: Any) -> bool:
    """By its sharding. Shardy says so with a mesh that has a device and no axes."""
    names = attribute_names(operation) & {"sdy.sharding", "mhlo.sharding"}
    sharding = "".join(str(operation.attributes[each]) for each in names)
    if not (mesh := re.search(r"@(\w+)", sharding)):
        return "maximal" in sharding
    while operation.parent:
        operation = operation.parent.operation
    symbols = module_of("lib.mlir").ir.SymbolTable(operation)
    return "<[], device_ids=" in str(symbols[mesh[1]].attributes["mesh"])


def axes_of_product(product: Any) -> list[tuple[list[int], list[int]]]:
    """Of a dot_general: the summed axes of both sides, and then their batch axes."""
    kind = module_of("lib.mlir.dialects").hlo.DotDimensionNumbers
    axes = kind(product.attributes["dot_dimension_numbers"])
    return [
        (axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions),
        (axes.lhs_batching_dimensions, axes.rhs_batching_dimensions),
    ]


def add_swapped_product(product: Any, result_type: Any) -> Any:
    ir, hlo = module_of("lib.mlir").ir, module_of("lib.mlir.dialects").hlo
    summed, batch = axes_of_product(product)
    with product.context, product.location, ir.InsertionPoint(product):
        precision = None
        if "precision_config" in product.attributes:
            precision = ir.ArrayAttr.get(list(product.attributes["precision_config"])[::-1])
        axes = hlo.DotDimensionNumbers.get(*batch[::-1], *summed[::-1])
        left, right = product.operands
        return hlo.dot_general(result_type, right, left, axes, precision_config=precision)


def add_transpose(value: Any, axes: list[int], before: Any) -> Any:
    ir, hlo = module_of("lib.mlir").ir, module_of("lib.mlir.dialects").hlo
    with before.context, before.location, ir.InsertionPoint(before):
        return hlo.transpose(value, ir.DenseI64ArrayAttr.get(axes))


def clamp_operand(operation: Any, place: int, least: int, greatest: int) -> None:
    """Of integers. A bound that their type cannot hold has no effect."""
    ir, hlo = module_of("lib.mlir").ir, module_of("lib.mlir.dialects").hlo
    value = operation.operands[place]
    with operation.context, operation.location, ir.InsertionPoint(operation):
        type = value.type.element_type
        end, scalar = 2 ** (type.width - (not type.is_unsigned)), ir.RankedTensorType.get([], type)
        low, high = (
            hlo.constant(ir.DenseElementsAttr.get_splat(scalar, ir.IntegerAttr.get(type, each)))
            for each in (max(least, 0 if type.is_unsigned else -end), min(greatest, end - 1))
        )
        operation.operands[place] = hlo.clamp(low, value, high)


def convert_operand_to_int32(operation: Any, place: int) -> None:
    ir, hlo = module_of("lib.mlir").ir, module_of("lib.mlir.dialects").hlo
    value = operation.operands[place]
    with operation.context, operation.location, ir.InsertionPoint(operation):
        type = ir.RankedTensorType.get(value.type.shape, ir.IntegerType.get_signless(32))
        operation.operands[place] = hlo.convert(type, value)


def add_barrier(operation: Any, place: int) -> None:
    """Before that operand."""
    ir, hlo = module_of("lib.mlir").ir, module_of("lib.mlir.dialects").hlo
    with operation.context, operation.location, ir.InsertionPoint(operation):
        operation.operands[place] = hlo.OptimizationBarrierOp([operation.operands[place]]).results[
            0
        ]


def hide_operand(operation: Any, place: int) -> None:
    """From XLA's simplifier. Older releases run that again once they have dropped the barriers, but
    then fold no `not`."""
    ir, hlo = module_of("lib.mlir").ir, module_of("lib.mlir.dialects").hlo
    with operation.context, operation.location, ir.InsertionPoint(operation):
        false = module_of("interpreters.mlir").ir_constant(np.False_)
        false, value = (
            hlo.OptimizationBarrierOp([each]).results[0]
            for each in (false, operation.operands[place])
        )
        other = hlo.not_(value) if is_whole(value) else hlo.negate(value)
        operation.operands[place] = hlo.select(hlo.not_(false), value, other)


def only_value_of(constant: Any) -> bool | None:
    """Whether that is known not to be zero. None if it is known to have several."""
    if "complex" in str(constant.results[0].type):  # MLIR's bindings cannot read those.
        return False
    value = constant.attributes["value"]
    if not getattr(value, "is_splat", False):
        return None
    return not re.match(r"dense<(false|0|0\.0+e\+00)>", str(value))


def is_whole(value: Any) -> bool:
    """Whether an MLIR array holds integers or booleans."""
    return str(value.type.element_type).startswith(("i", "ui"))
