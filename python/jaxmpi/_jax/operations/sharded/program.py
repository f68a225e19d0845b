"""A copy of a program that may be edited, with a number for each of its operations."""

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as dialect

from jaxmpi._jax.operations.sharded import stablehlo
from jaxmpi._jax.private import mlir

_PLACE, _BROADCAST = "jaxmpi.place", "stablehlo.broadcast_in_dim"


class Program:
    """Its calls are inlined, as XLA does it, because each call may bring other specs.

    An operation's number is its place. Copies keep it, so it names the operation in those too.
    """

    def __init__(self, module: ir.Module) -> None:
        self.module = mlir.copy_of(module)
        stablehlo.inline_calls(self.module)
        for each in stablehlo.operations_of(self.main):
            if each.name == _BROADCAST:
                _drop_repeated_dims(each)
        self.renumber()

    def renumber(self) -> None:
        """Call this after operations were added."""
        self.operations = stablehlo.operations_of(self.main)
        integer = ir.IntegerType.get_signless(64)
        for place, each in enumerate(self.operations):
            each.attributes[_PLACE] = ir.IntegerAttr.get(integer, place)

    @property
    def main(self) -> ir.Operation:
        return mlir.symbols_of(self.module)["main"]

    def prepare_for_edits(self) -> None:
        """No copy is made after this."""
        for each in self.operations:
            del each.attributes[_PLACE]
            if each.name == "stablehlo.reshape":
                _skip_if_undoing(each)


def place_of(operation: ir.Operation) -> int | None:
    """Gives None for an operation that was added to a copy."""
    return mlir.number(operation, _PLACE) if _PLACE in operation.attributes else None


def by_place(module: ir.Module) -> dict[int, ir.Operation]:
    """Gives the operations of a copy of a program."""
    all = stablehlo.operations_of(mlir.symbols_of(module)["main"])
    return {place: each for each in all if (place := place_of(each)) is not None}


def _drop_repeated_dims(broadcast: ir.Operation) -> None:
    """XLA drops a dimension of size 1 before it repeats along it, and Shardy must see that."""
    shape, source = broadcast.result.type.shape, broadcast.operands[0]
    dims = mlir.numbers(broadcast, "broadcast_dimensions")
    kept = [at for at, size in zip(dims, source.type.shape, strict=True) if size == shape[at]]
    if len(kept) < len(dims):
        type = ir.RankedTensorType.get([shape[at] for at in kept], source.type.element_type)
        with broadcast.location, ir.InsertionPoint(broadcast):
            broadcast.operands[0] = dialect.reshape(type, source)
        broadcast.attributes["broadcast_dimensions"] = ir.DenseI64ArrayAttr.get(kept)


def _skip_if_undoing(reshape: ir.Operation) -> None:
    """Where it makes `x` of `x[None]` again, XLA would gather both."""
    maker = mlir.maker_of(reshape.operands[0])
    if maker and maker.name == _BROADCAST and maker.operands[0].type == reshape.result.type:
        dims = mlir.numbers(maker, "broadcast_dimensions")
        if list(dims) == sorted(dims):
            reshape.result.replace_all_uses_with(maker.operands[0])
