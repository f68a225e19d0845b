"""Reads and edits a program before XLA gets it. It is then StableHLO, a dialect of MLIR.

What only the operations on shards need is in `operations/sharded/stablehlo.py`.

An operation's hash changes with its operands and attributes. So a dict or a set of operations is
good only until the program is edited. A value's hash never changes.
"""

import io
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo

from jaxmpi._jax.private.names import module_of
from jaxmpi._jax.private.protocols import ShapePolymorphism

# An array of a program. The few values that are tokens go by this name too, and have no shape.
if TYPE_CHECKING:
    Value = ir.Value[ir.RankedTensorType]
else:
    Value = ir.Value  # It takes no parameter in older releases.

_FRONTEND = "mhlo.frontend_attributes"
_COLLECTIVES = ("stablehlo.all_", "stablehlo.collective_", "stablehlo.reduce_scatter")


def frontend_attributes(holder: ir.Module | ir.Operation) -> dict[str, ir.Attribute]:
    """Gives the attributes that XLA copies into the program that it compiles."""
    attributes = holder.operation.attributes
    return entries_of(attributes[_FRONTEND]) if _FRONTEND in attributes else {}


def entries_of(dictionary: ir.Attribute) -> dict[str, ir.Attribute]:
    found = ir.DictAttr(dictionary)
    return {found[place].name: found[place].attr for place in range(len(found))}


def with_frontend_attribute(module: ir.Module, name: str, text: str) -> ir.Module:
    set_frontend_attribute(copy := copy_of(module), name, text)
    return copy


def set_frontend_attribute(holder: ir.Module | ir.Operation, name: str, text: str) -> None:
    with holder.context:
        all = frontend_attributes(holder) | {name: ir.StringAttr.get(text)}
        holder.operation.attributes[_FRONTEND] = ir.DictAttr.get(all)


def are_alike(first: ir.Operation, second: ir.Operation) -> bool:
    """Whether two operations give the same results for the same operands.

    Of those with a region, only a reduction by one plain step is compared.
    """

    def facts(operation: ir.Operation) -> list[object]:
        named = [(each, operation.attributes[each]) for each in sorted(attribute_names(operation))]
        types = [each.type for each in (*operation.operands, *operation.results)]
        return [operation.name, named, types]

    def plain_step(operation: ir.Operation) -> list[object] | None:
        block = operation.regions[0].blocks[0]
        step, *others = block.operations
        is_plain = len(others) == 1 and list(step.operands) == list(block.arguments)
        return facts(step.operation) if is_plain and operation.name == "stablehlo.reduce" else None

    if facts(first) != facts(second):
        return False
    if not len(first.regions):
        return True
    return plain_step(first) is not None and plain_step(first) == plain_step(second)


def bytes_without_locations(module: ir.Module) -> bytes:
    """Serializes it so that the bytes do not depend on where it was traced."""
    file = io.BytesIO()
    with module.context:
        clone = module.operation.clone(ip=False)
        run_passes(clone, "strip-debuginfo")
        clone.operation.write_bytecode(file=file)
    return file.getvalue()


def run_passes(module: ir.Module | ir.Operation, passes: str) -> None:
    passmanager.PassManager.parse(f"builtin.module({passes})").run(module.operation)


def symbols_of(module: ir.Module, kind: str = "func.func") -> dict[str, ir.Operation]:
    all = (each.operation for each in module.body.operations)
    return {text(each, "sym_name"): each for each in all if each.name == kind}


def operations(outer: ir.Module | ir.Operation, name: str | None = None) -> list[ir.Operation]:
    """Lists all operations, or those of that name. Each comes after the makers of its operands."""
    found, go_on = [], ir.WalkResult.ADVANCE

    def visit(operation: ir.Operation) -> ir.WalkResult:
        if name is None or operation.name == name:
            found.append(operation)
        return go_on

    outer.operation.walk(visit)
    return found


def returned_by(region: ir.Region) -> list[Value]:
    steps = region.blocks[0].operations
    return list(steps[len(steps) - 1].operands)


def maker_of(value: Value) -> ir.Operation | None:
    """Gives the operation whose result it is, or None for an argument."""
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def maker_of_result(value: Value) -> ir.Operation:
    """Does the same for a value that is known to be no argument."""
    maker = maker_of(value)
    assert maker, "an argument has no maker"
    return maker


def made_by(value: Value, name: str) -> ir.Operation | None:
    """Gives the operation that makes it, if that has this name."""
    maker = maker_of(value)
    return maker if maker and maker.name == name else None


def parent_of(operation: ir.Operation) -> ir.Operation:
    """Gives the loop, branch or function in which it stands."""
    parent = operation.parent
    assert parent, "only a module stands in nothing"
    return parent.operation


def is_made_in(outer: ir.Operation, value: Value) -> bool:
    """Says whether its maker stands directly in that loop, branch or function."""
    maker = maker_of(value)
    return maker is not None and parent_of(maker) == outer


def text(operation: ir.Operation, attribute: str) -> str:
    return ir.StringAttr(operation.attributes[attribute]).value


def symbol(operation: ir.Operation, attribute: str) -> str:
    """Gives the name to which the attribute refers, such as that of a function."""
    return ir.FlatSymbolRefAttr(operation.attributes[attribute]).value


def number(operation: ir.Operation, attribute: str) -> int:
    return ir.IntegerAttr(operation.attributes[attribute]).value


def numbers(operation: ir.Operation, attribute: str) -> tuple[int, ...]:
    listed: Any = operation.attributes[attribute]  # Several kinds of attribute hold a list.
    return tuple(map(int, listed))


def items(operation: ir.Operation, attribute: str) -> list[ir.Attribute]:
    return list(ir.ArrayAttr(operation.attributes[attribute]))


def type_of_function(function: ir.Operation) -> ir.FunctionType:
    return ir.FunctionType(ir.TypeAttr(function.attributes["function_type"]).value)


def options_of(call: ir.Operation) -> dict[str, ir.Attribute]:
    """Gives the attributes that a custom call passes to its target."""
    return entries_of(call.attributes["mhlo.backend_config"])


def constant(type: ir.RankedTensorType, number: int) -> Value:
    """Adds an integer at the insertion point."""
    attribute = ir.IntegerAttr.get(type.element_type, number)
    return stablehlo.constant(ir.DenseElementsAttr.get_splat(type, attribute))


def names_a_collective(outer: ir.Module | ir.Operation) -> bool:
    return any(each.name.startswith(_COLLECTIVES) for each in operations(outer))


def copy_of(module: ir.Module) -> ir.Module:
    file = io.BytesIO()
    module.operation.write_bytecode(file=file)
    return ir.Module.parse(file.getvalue(), module.context)


def name_of(module: ir.Module) -> str:
    """Gives the name of the script's function."""
    return text(module.operation, "sym_name").removeprefix("jit_")


def with_static_shapes(module: ir.Module, polymorphism: ShapePolymorphism | None) -> ir.Module:
    """JAX fills in the sizes of a function that was exported for any shape only as it compiles."""
    if polymorphism and polymorphism.uses_dim_vars:
        module = module_of("interpreters.mlir").refine_polymorphic_shapes(module)
    return module


def inline(call: ir.Operation, function: ir.Operation) -> None:
    """The function's operations get locations that name the line of the call."""
    extension = module_of("lib").jax_mlir_ext
    with ir.InsertionPoint(call):
        results = extension.inlined_func_call(function, list(call.operands), call.location)
    replace(call, results)


def replace(operation: ir.Operation, values: Iterable[Value]) -> None:
    """Erases it, and gives its users these values in place of its results."""
    for old, new in zip(operation.results, values, strict=True):
        old.replace_all_uses_with(new)
    operation.erase()


def attribute_names(operation: ir.Operation) -> set[str]:
    return {operation.attributes[place].name for place in range(len(operation.attributes))}


def is_on_one_device(operation: ir.Operation) -> bool:
    """Reads that from its sharding. Shardy says so with a mesh that has a device and no axes."""
    names = attribute_names(operation) & {"sdy.sharding", "mhlo.sharding"}
    sharding = "".join(str(operation.attributes[each]) for each in names)
    if not (mesh := re.search(r"@(\w+)", sharding)):
        return "maximal" in sharding
    while operation.parent:
        operation = operation.parent.operation
    symbols = ir.SymbolTable(operation)
    return "<[], device_ids=" in str(symbols[mesh[1]].attributes["mesh"])


def axes_of_product(product: ir.Operation) -> list[tuple[list[int], list[int]]]:
    """Gives the summed axes of both sides of a dot_general, and then their batch axes."""
    axes = stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"])
    return [
        (axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions),
        (axes.lhs_batching_dimensions, axes.rhs_batching_dimensions),
    ]


def add_swapped_product(product: ir.Operation, result_type: ir.RankedTensorType) -> Value:
    summed, batch = axes_of_product(product)
    with product.context, product.location, ir.InsertionPoint(product):
        precision = None
        if "precision_config" in product.attributes:
            precision = ir.ArrayAttr.get(items(product, "precision_config")[::-1])
        axes = stablehlo.DotDimensionNumbers.get(*batch[::-1], *summed[::-1])
        left, right = product.operands
        return stablehlo.dot_general(result_type, right, left, axes, precision_config=precision)


def add_transpose(value: Value, axes: list[int], before: ir.Operation) -> Value:
    with before.context, before.location, ir.InsertionPoint(before):
        return stablehlo.transpose(value, ir.DenseI64ArrayAttr.get(axes))


def clamp_operand(operation: ir.Operation, place: int, least: int, greatest: int) -> None:
    """The operand holds integers. A bound that their type cannot hold has no effect."""
    value = operation.operands[place]
    with operation.context, operation.location, ir.InsertionPoint(operation):
        type = value.type.element_type
        end, scalar = 2 ** (type.width - (not type.is_unsigned)), ir.RankedTensorType.get([], type)
        low, high = (
            constant(scalar, each)
            for each in (max(least, 0 if type.is_unsigned else -end), min(greatest, end - 1))
        )
        operation.operands[place] = stablehlo.clamp(low, value, high)


def convert_operand_to_int32(operation: ir.Operation, place: int) -> None:
    value = operation.operands[place]
    with operation.context, operation.location, ir.InsertionPoint(operation):
        type = ir.RankedTensorType.get(value.type.shape, ir.IntegerType.get_signless(32))
        operation.operands[place] = stablehlo.convert(type, value)


def add_barrier(operation: ir.Operation, place: int) -> None:
    """Keeps XLA from merging the operation with the one that makes that operand."""
    with operation.context, operation.location, ir.InsertionPoint(operation):
        operation.operands[place] = stablehlo.OptimizationBarrierOp(
            [operation.operands[place]]
        ).results[0]


def hide_operand(operation: ir.Operation, place: int) -> None:
    """Keeps XLA's simplifier from knowing the operand's values.

    A barrier alone would not do, as older releases simplify again once they have dropped the
    barriers. They then fold no `not`, so the operand goes through a select that depends on one.
    """
    with operation.context, operation.location, ir.InsertionPoint(operation):
        false = module_of("interpreters.mlir").ir_constant(np.False_)
        false, value = (
            stablehlo.OptimizationBarrierOp([each]).results[0]
            for each in (false, operation.operands[place])
        )
        other = stablehlo.not_(value) if holds_integers(value) else stablehlo.negate(value)
        operation.operands[place] = stablehlo.select(stablehlo.not_(false), value, other)


def only_value_of(constant: ir.Operation) -> bool | None:
    """Says whether its only value is known not to be zero. Gives None if it has several."""
    if "complex" in str(constant.results[0].type):  # MLIR's bindings cannot read those.
        return False
    value = constant.attributes["value"]
    if not getattr(value, "is_splat", False):
        return None
    return not re.match(r"dense<(false|0|0\.0+e\+00)>", str(value))


def holds_integers(value: Value) -> bool:
    """Whether an MLIR array holds integers or booleans."""
    return str(value.type.element_type).startswith(("i", "ui"))
