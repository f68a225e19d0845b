"""Turns (a · b)ᵀ into bᵀ · aᵀ before XLA splits a program among devices.

JAX computes the gradient of a weight as such a transposed product. On one device XLA folds the two
itself. On several it first puts an all-reduce between them, and then transposes every gradient
element by element, which takes longer than the all-reduce.
"""

from typing import Any

from jaxmpi._jax import internals

_CONSTRAINT = "sdy.sharding_constraint"


def fold(module: Any) -> Any:
    """Takes StableHLO, and gives a copy if there is anything to fold."""
    if not any(map(_product_under, internals.operations(module, "stablehlo.transpose"))):
        return module
    copy = internals.copy_of(module)
    for transpose in internals.operations(copy, "stablehlo.transpose"):
        if chain := _product_under(transpose):
            _fold(transpose, chain)
    return copy


def _name_of_maker(value: Any) -> str:
    return str(getattr(getattr(value.owner, "operation", None), "name", ""))


def _only_user(value: Any) -> str:
    users = [use.owner.operation.name for use in value.uses]
    return str(users[0]) if len(users) == 1 else ""


def _product_under(transpose: Any) -> list[Any]:
    """The operations that only feed this transpose, down to a product whose sides it swaps."""
    value, chain = transpose.operands[0], []
    # With explicit axes, JAX says how each result is sharded. The transpose's own says the same.
    if _name_of_maker(value) == _CONSTRAINT and _only_user(transpose.result) == _CONSTRAINT:
        chain.append(value.owner.operation)
        value = chain[0].operands[0]
    if _name_of_maker(value) != "stablehlo.dot_general":
        return []
    product = value.owner.operation
    chain.append(product)
    if not all(_only_user(each.result) for each in chain):
        return []
    # Any other attribute, such as an algorithm or a sharding, may tell the two sides apart.
    plain = {"dot_dimension_numbers", "precision_config"}
    if len(transpose.attributes) != 1 or not internals.attribute_names(product) <= plain:
        return []
    (summed, _), (batch, _) = internals.axes_of_product(product)
    end_of_left = product.operands[0].type.rank - len(summed)
    axes = list(range(product.result.type.rank))
    swapped = axes[: len(batch)] + axes[end_of_left:] + axes[len(batch) : end_of_left]
    return chain if list(transpose.attributes["permutation"]) == swapped else []


def _fold(transpose: Any, chain: list[Any]) -> None:
    swapped = internals.add_swapped_product(chain[-1], transpose.result.type)
    transpose.result.replace_all_uses_with(swapped)
    for operation in (transpose, *chain):
        operation.erase()
