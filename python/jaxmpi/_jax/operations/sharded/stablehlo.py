"""What the rules ask of StableHLO's operations, and how a replacement is put in their place.

The helpers that any edit of StableHLO needs are in `private/mlir.py`.
"""

import functools
import hashlib
import math
import re
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.extend.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value
from jaxmpi._jax.private.protocols import Shaped

SHARD_MAP = "sdy.manual_computation"
TRANSITION = "jaxmpi.transition"  # Marks an operation that only changes the sharding.
APPROXIMATE_TOP_K = "ApproxTopK"  # A custom call.
CONTROL_FLOW = ("stablehlo.while", "stablehlo.case", "stablehlo.if")
_OPAQUE = (
    SHARD_MAP,
    "func.call",
    "sdy.named_computation",
    "stablehlo.custom_call",
    "stablehlo.rng",
)
_OWN_REGION = "jaxmpi_own_region"
_CALLEES = {"func.call": "callee", "stablehlo.composite": "decomposition"}
_OF_ELEMENTWISE = {"jaxmpi.place", "sdy.sharding", "comparison_direction", "compare_type"}
_WORDS = {"i": "int", "ui": "uint", "f": "float", "bf": "bfloat"}
_OTHERS = {"i1": "bool", "complex<f32>": "complex64", "complex<f64>": "complex128"}


def dtype_of(value: Value) -> np.dtype:
    text = str(value.type.element_type)
    if text in _OTHERS:
        return np.dtype(_OTHERS[text])
    words: tuple[str, str] = re.findall(r"([a-z]+)(.*)", text)[0]
    kind, rest = words
    return np.dtype(_WORDS[kind] + rest.replace("E", "_e", 1).lower())


def is_array(value: Value) -> bool:
    """A token is no array."""
    return isinstance(value.type, ir.RankedTensorType)


def type_of(value: Value) -> str:
    return f"{dtype_of(value)}[{','.join(map(str, value.type.shape))}]"


def bytes_of(value: Value) -> int:
    return int(math.prod(value.type.shape) * dtype_of(value).itemsize)


def kind_of(operation: ir.Operation) -> str:
    """Its name, or for a call of LAPACK the routine's, without the letter of its type."""
    name: str = operation.name
    if name != "stablehlo.custom_call":
        return TRANSITION if TRANSITION in operation.attributes else name
    target = mlir.text(operation, "call_target_name")
    routine = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", target)
    return routine[1] if routine else target if target == APPROXIMATE_TOP_K else name


def is_opaque(operation: ir.Operation) -> bool:
    """Whether it may give two ranks different results for the same operands."""
    return kind_of(operation) in _OPAQUE


def is_elementwise(operation: ir.Operation) -> bool:
    values = *operation.operands, *operation.results
    return (
        len(operation.results) == 1
        and not len(operation.regions)
        and mlir.attribute_names(operation) <= _OF_ELEMENTWISE
        and all(map(is_array, values))
        and len({tuple(each.type.shape) for each in values}) == 1
    )


def describe(operation: ir.Operation) -> str:
    """Names it for people, as in "sort of float32[4096] at job.py:12"."""
    kind = kind_of(operation).rpartition(".")[2]
    place = re.search(r'([^"/]+)":(\d+):\d+', str(operation.location))
    types = ", ".join(map(type_of, operation.operands))
    return f"{kind} of {types}" + (f" at {place[1]}:{place[2]}" if place else "")


def letters_of(call: ir.Operation) -> dict[str, str]:
    """The options of a call of LAPACK, such as {"uplo": "L"}."""
    return {name: chr(ir.IntegerAttr(each).value) for name, each in mlir.options_of(call).items()}


def operations_of(outer: ir.Operation) -> list[ir.Operation]:
    """Lists a function's operations, with those of its loops and branches, in the text's order."""
    found = []
    for region in outer.regions:
        for view in region.blocks[0].operations:
            found.append(operation := view.operation)
            if operation.name in CONTROL_FLOW:
                found += operations_of(operation)
    return found


def inline_calls(module: ir.Module) -> None:
    """Leaves the calls with attributes, by which a script may have asked XLA to keep them."""
    functions = mlir.symbols_of(module)

    @functools.cache
    def without_calls(name: str) -> ir.Operation:
        for call in filter(_is_plain_call, mlir.operations(functions[name])):
            mlir.inline(call, without_calls(mlir.symbol(call, _CALLEES[call.name])))
        return functions[name]

    without_calls("main")
    mlir.run_passes(module, "symbol-dce")


def _is_plain_call(operation: ir.Operation) -> bool:
    if operation.name == "func.call":
        return len(operation.attributes) == 1
    return operation.name in _CALLEES


def lower(function: Callable[..., object], arrays: Sequence[Shaped]) -> ir.Module:
    """Takes shapes and types, and gives a module."""
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays]
    traced = jax.jit(function, keep_unused=True).trace(*shapes)
    result: ir.Module = traced.lower(lowering_platforms=("cpu",)).compiler_ir()
    return result


def is_like(operation: ir.Operation, function: Callable[..., object], *dtypes: np.dtype) -> bool:
    """Whether it combines or compares as the function does, on vectors of these types."""
    return steps_in(operation) == _steps_for(operation.name, function, dtypes)


@functools.lru_cache(256)
def _steps_for(name: str, function: Callable[..., object], dtypes: tuple[np.dtype, ...]) -> object:
    module = lower(function, [jax.ShapeDtypeStruct((2,), each) for each in dtypes])
    return next(map(steps_in, mlir.operations(module, name)), None)


def steps_in(operation: ir.Operation) -> tuple[object, ...]:
    """What its regions compute, whatever their values are called, and from which constants."""
    places: dict[Value, int] = {}
    steps: list[object] = [_constant(each) for each in operation.operands if not each.type.rank]
    for block in (block for region in operation.regions for block in region.blocks):
        places.update((each, len(places) + 1) for each in block.arguments)
        # A constant counts by its value, as it may also stand outside the region.
        for step in (each.operation for each in block.operations):
            if step.name != "stablehlo.constant":
                given = tuple(places.get(each) or _constant(each) for each in step.operands)
                steps.append((*signature_of(step), given))
                places.update((each, len(places) + 1) for each in step.results)
    return tuple(steps)


def _constant(value: Value) -> object:
    maker = mlir.maker_of(value)
    if maker and maker.name == "stablehlo.broadcast_in_dim":
        return _constant(maker.operands[0])
    return maker and maker.name == "stablehlo.constant" and signature_of(maker)


def signature_of(operation: ir.Operation) -> tuple[object, ...]:
    if operation.name.endswith(".constant"):  # MLIR's bindings cannot read a complex one.
        return (str(operation.get_asm(use_local_scope=True)).partition("dense<")[2],)
    names = sorted(e for e in mlir.attribute_names(operation) if not e.startswith("jaxmpi."))
    return operation.name, *((name, str(operation.attributes[name])) for name in names)


def replace_by_call(module: ir.Module, operation: ir.Operation, text: str, mesh: str) -> None:
    with operation.location, ir.InsertionPoint(operation):
        results = add_call(module, text, mesh, list(operation.operands))
    for call in mlir.operations(module, "stablehlo.custom_call") if _OWN_REGION in text else ():
        if mlir.text(call, "call_target_name") == _OWN_REGION:
            _replace_by_map(call, operation)
    mlir.replace(operation, results)


def apply_own_region(*arrays: jax.Array) -> jax.Array:
    """Lets a plan apply the region of the operation that it replaces to each element."""
    return jax.ffi.ffi_call(_OWN_REGION, jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype))(
        *arrays
    )


def _replace_by_map(call: ir.Operation, model: ir.Operation) -> None:
    dims = ir.DenseI64ArrayAttr.get(list(range(call.result.type.rank)))
    with call.location, ir.InsertionPoint(call):
        copy, map = model.clone(), dialect.MapOp(call.result.type, call.operands, dims)
    copy.regions[0].blocks[0].append_to(map.regions[0])
    copy.erase()
    block = map.regions[0].blocks[0]
    for step in list(block.operations):
        for at, maker in enumerate([mlir.maker_of(each) for each in step.operands]):
            if maker and maker.name == "stablehlo.constant":  # It may stand outside the region.
                step.operands[at] = maker.clone(ir.InsertionPoint(step)).result
    mlir.replace(call, map.results)


def add_call(module: ir.Module, text: str, mesh: str, operands: Sequence[Value]) -> Sequence[Value]:
    """Calls the main function of the module in `text`, on the mesh of that name.

    The call stands at the current insertion point, and all of it has the current location.
    """
    other, symbols = ir.Module.parse(text), ir.SymbolTable(module.operation)
    functions, suffix = mlir.symbols_of(other), hashlib.sha256(text.encode()).hexdigest()[:8]
    while f"main.{suffix}" in symbols:  # Each call has its own, for its line of the script.
        suffix = f"{int(suffix, 16) + 1:08x}"
    # JAX may name another mesh there, from a trace that it has kept.
    for table in mlir.attribute_names(functions["main"]) & {"arg_attrs", "res_attrs"}:
        del functions["main"].attributes[table]
    for function in functions.values():
        for name in mlir.symbols_of(other, "sdy.mesh"):
            ir.SymbolTable.replace_all_symbol_uses(name, mesh, function)
        for name in functions:
            ir.SymbolTable.replace_all_symbol_uses(name, f"{name}.{suffix}", function)
    for name, function in functions.items():
        ir.SymbolTable.set_symbol_name(function, f"{name}.{suffix}")
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        for each in mlir.operations(function):
            each.location = ir.Location.current
        module.body.append(function)
    types = mlir.type_of_function(functions["main"]).results
    return func.CallOp(types, f"main.{suffix}", operands).results
