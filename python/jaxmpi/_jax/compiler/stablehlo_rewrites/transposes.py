"""Folds the transpose of a product into the product, before XLA splits a program among devices.

    before:  transpose(a @ b)
    after:   transpose(b) @ transpose(a)  # This is one dot_general, with its sides swapped.

JAX computes the gradient of a weight as such a transposed product. On one device XLA folds the two
itself. On several it first puts an all-reduce between them, and then transposes every gradient
element by element, which takes longer than the all-reduce.

The product then travels transposed, so all ranks must fold it or none. A print or another callback,
which one rank may have alone, is therefore no reason for or against.
"""

from jax.extend.mlir import ir

from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value

_CONSTRAINT = "sdy.sharding_constraint"


def fold(module: ir.Module, has_callbacks: bool) -> tuple[ir.Module, list[int]]:
    """Takes StableHLO. Gives a copy if there is anything to fold, and which products were."""
    if not _foldable(module, has_callbacks):
        return module, []
    copy = mlir.copy_of(module)
    found = _foldable(copy, has_callbacks)
    for transpose, chain in found.values():
        _fold(transpose, chain)
    return copy, sorted(found)


def _foldable(
    module: ir.Module, has_callbacks: bool
) -> dict[int, tuple[ir.Operation, list[ir.Operation]]]:
    """Gives each transpose with the operations under it, by the place of its product among all."""
    ignored = _only_for_callbacks(module) if has_callbacks else set()
    transposes, products = (
        [each for each in mlir.operations(module, name) if each not in ignored]
        for name in ("stablehlo.transpose", "stablehlo.dot_general")
    )
    places = {product: place for place, product in enumerate(products)}
    chains = ((each, _product_under(each, ignored)) for each in transposes)
    return {places[chain[-1]]: (each, chain) for each, chain in chains if chain}


def _only_for_callbacks(module: ir.Module) -> set[ir.Operation]:
    found: set[ir.Operation] = set()
    for operation in reversed(mlir.operations(module)):
        users = (use.owner.operation for result in operation.results for use in result.uses)
        has_effect = "has_side_effect" in operation.attributes
        is_callback = has_effect and ir.BoolAttr(operation.attributes["has_side_effect"]).value
        if is_callback or (not operation.name.endswith(".return") and found.issuperset(users)):
            found.add(operation)
    return found


def _only_user(value: Value, ignored: set[ir.Operation]) -> str:
    users = [use.owner.operation.name for use in value.uses if use.owner.operation not in ignored]
    return str(users[0]) if len(users) == 1 else ""


def _product_under(transpose: ir.Operation, ignored: set[ir.Operation]) -> list[ir.Operation]:
    """The operations that only feed this transpose, down to a product whose sides it swaps."""
    value, chain = transpose.operands[0], []
    # With explicit axes, JAX says how each result is sharded. The transpose's own says the same.
    constraint = mlir.made_by(value, _CONSTRAINT)
    if constraint and _only_user(transpose.result, ignored) == _CONSTRAINT:
        chain.append(constraint)
        value = constraint.operands[0]
    if not (product := mlir.made_by(value, "stablehlo.dot_general")):
        return []
    chain.append(product)
    if not all(_only_user(each.result, ignored) for each in chain):
        return []
    # Any other attribute, such as an algorithm or a sharding, may tell the two sides apart.
    plain = {"dot_dimension_numbers", "precision_config"}
    if len(transpose.attributes) != 1 or not mlir.attribute_names(product) <= plain:
        return []
    (summed, _), (batch, _) = mlir.axes_of_product(product)
    end_of_left = product.operands[0].type.rank - len(summed)
    axes = list(range(product.result.type.rank))
    swapped = axes[: len(batch)] + axes[end_of_left:] + axes[len(batch) : end_of_left]
    return chain if list(mlir.numbers(transpose, "permutation")) == swapped else []


def _fold(transpose: ir.Operation, chain: list[ir.Operation]) -> None:
    product, axes = chain[-1], list(mlir.numbers(transpose, "permutation"))
    swapped = mlir.add_swapped_product(product, transpose.result.type)
    transpose.result.replace_all_uses_with(swapped)
    transpose.erase()
    for operation in chain:
        if not any(True for _ in operation.result.uses):
            operation.erase()
        elif operation is product:  # For a callback.
            back = sorted(range(len(axes)), key=axes.__getitem__)
            product.result.replace_all_uses_with(mlir.add_transpose(swapped, back, product))
            product.erase()
