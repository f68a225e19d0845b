"""Turns (a · b)ᵀ into bᵀ · aᵀ before XLA splits a program among devices.

JAX computes the gradient of a weight as such a transposed product. On one device XLA folds the two
itself. On several it first puts an all-reduce between them, and then transposes every gradient
element by element, which takes longer than the all-reduce.

The product then travels transposed, so all ranks must fold it or none. A print or another callback,
which one rank may have alone, is therefore no reason for or against.
"""

from typing import Any

from jaxmpi._jax.private import mlir

_CONSTRAINT = "sdy.sharding_constraint"


def fold(module: Any, has_callbacks: bool) -> tuple[Any, list[int]]:
    """Takes StableHLO. Gives a copy if there is anything to fold, and which products were."""
    if not _foldable(module, has_callbacks):
        return module, []
    copy = mlir.copy_of(module)
    found = _foldable(copy, has_callbacks)
    for transpose, chain in found.values():
        _fold(transpose, chain)
    return copy, sorted(found)


def _foldable(module: Any, has_callbacks: bool) -> dict[int, tuple[Any, list[Any]]]:
    """By the place of the product among all."""
    ignored = _only_for_callbacks(module) if has_callbacks else set()
    transposes, products = (
        [each for each in mlir.operations(module, name) if each not in ignored]
        for name in ("stablehlo.transpose", "stablehlo.dot_general")
    )
    places = {product: place for place, product in enumerate(products)}
    chains = ((each, _product_under(each, ignored)) for each in transposes)
    return {places[chain[-1]]: (each, chain) for each, chain in chains if chain}


def _only_for_callbacks(module: Any) -> set[Any]:
    found: set[Any] = set()
    for operation in reversed(mlir.operations(module)):
        users = (use.owner.operation for result in operation.results for use in result.uses)
        has_effect = "has_side_effect" in operation.attributes
        is_callback = has_effect and operation.attributes["has_side_effect"].value
        if is_callback or (not operation.name.endswith(".return") and found.issuperset(users)):
            found.add(operation)
    return found


def _name_of_maker(value: Any) -> str:
    return str(getattr(getattr(value.owner, "operation", None), "name", ""))


def _only_user(value: Any, ignored: set[Any]) -> str:
    users = [use.owner.operation.name for use in value.uses if use.owner.operation not in ignored]
    return str(users[0]) if len(users) == 1 else ""


def _product_under(transpose: Any, ignored: set[Any]) -> list[Any]:
    """The operations that only feed this transpose, down to a product whose sides it swaps."""
    value, chain = transpose.operands[0], []
    # With explicit axes, JAX says how each result is sharded. The transpose's own says the same.
    if (
        _name_of_maker(value) == _CONSTRAINT
        and _only_user(transpose.result, ignored) == _CONSTRAINT
    ):
        chain.append(value.owner.operation)
        value = chain[0].operands[0]
    if _name_of_maker(value) != "stablehlo.dot_general":
        return []
    product = value.owner.operation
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
    return chain if list(transpose.attributes["permutation"]) == swapped else []


def _fold(transpose: Any, chain: list[Any]) -> None:
    product, axes = chain[-1], list(transpose.attributes["permutation"])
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
