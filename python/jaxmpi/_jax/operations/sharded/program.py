"""A copy of a program that may be edited, with a number for each of its operations."""

from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import stablehlo
from jaxmpi._jax.private import mlir

_PLACE = "jaxmpi.place"


class Program:
    """Its calls are inlined, as XLA does it, because each call may bring other specs.

    An operation's number is its place. Copies keep it, so it names the operation in those too.
    """

    def __init__(self, module: Any) -> None:
        self.module = mlir.copy_of(module)
        stablehlo.inline_calls(self.module)
        for each in stablehlo.operations_of(self.main):
            if each.name == "stablehlo.broadcast_in_dim":
                _broadcast_from_source(each)
        self.operations = stablehlo.operations_of(self.main)
        integer = ir.IntegerType.get_signless(64)
        for place, each in enumerate(self.operations):
            each.attributes[_PLACE] = ir.IntegerAttr.get(integer, place)

    @property
    def main(self) -> Any:
        return stablehlo.symbols_of(self.module)["main"]

    def remove_places(self) -> None:
        for each in self.operations:
            del each.attributes[_PLACE]


def place_of(operation: Any) -> int | None:
    """None for an operation that was added to a copy."""
    return operation.attributes[_PLACE].value if _PLACE in operation.attributes else None


def by_place(module: Any) -> dict[int, Any]:
    """The operations of a copy of a program."""
    all = stablehlo.operations_of(stablehlo.symbols_of(module)["main"])
    return {place: each for each in all if (place := place_of(each)) is not None}


def _broadcast_from_source(broadcast: Any) -> None:
    """Turns `x[:, None]` and its broadcast into one step, as XLA does. Shardy must see that."""
    shape, source = broadcast.result.type.shape, broadcast.operands[0]
    dims = stablehlo.numbers(broadcast, "broadcast_dimensions")
    if all(shape[at] == size for at, size in zip(dims, source.type.shape, strict=True)):
        return
    kept = [at for at, size in zip(dims, source.type.shape, strict=True) if size == shape[at]]
    type = ir.RankedTensorType.get([shape[at] for at in kept], source.type.element_type)
    maker = stablehlo.maker_of(source)
    is_expanded = maker and maker.name in (broadcast.name, "stablehlo.reshape")
    if is_expanded and maker.operands[0].type == type and _keeps_order(maker):
        broadcast.operands[0] = maker.operands[0]
    else:
        with broadcast.location, ir.InsertionPoint(broadcast):
            broadcast.operands[0] = dialect.reshape(type, source)
    broadcast.attributes["broadcast_dimensions"] = ir.DenseI64ArrayAttr.get(kept)


def _keeps_order(operation: Any) -> bool:
    """Whether it only adds dimensions of size 1, given that it keeps the number of elements."""
    if operation.name == "stablehlo.reshape":
        return True
    dims = stablehlo.numbers(operation, "broadcast_dimensions")
    return list(dims) == sorted(dims)
