"""Recognises `jnp.roll`, and `jnp.pad` that wraps, whose parts must not be replaced one by one.

With a fixed shift, JAX writes a concatenation of slices. XLA finds that pattern, and moves only the
halos. With a traced one it writes a slice of a concatenation, which `rules/roll.py` replaces.
"""

from typing import Any

from jaxmpi._jax.operations.sharded import stablehlo


def is_rotation(concatenation: Any) -> bool:
    if concatenation.name != "stablehlo.concatenate" or len(concatenation.operands) not in (2, 3):
        return False
    first, *middle, last = concatenation.operands
    slices = list(map(stablehlo.maker_of, (first, last)))
    if not all(each and each.name == "stablehlo.slice" for each in slices):
        return False
    array, dim = slices[0].operands[0], concatenation.attributes["dimension"].value
    if array != slices[1].operands[0] or any(
        stablehlo.numbers(each, "strides")[dim] > 1 for each in slices
    ):
        return False
    if middle:
        return bool(middle[0] == array)
    start = stablehlo.numbers(slices[0], "start_indices")[dim]
    end = stablehlo.numbers(slices[1], "limit_indices")[dim]
    return bool(array.type == concatenation.results[0].type) and start == end


def is_traced_roll(slice: Any) -> bool:
    maker = slice.name == "stablehlo.dynamic_slice" and stablehlo.maker_of(slice.operands[0])
    if not (maker and maker.name == "stablehlo.concatenate" and len(maker.operands) == 2):
        return False
    first, second = maker.operands
    return bool(first == second and first.type == slice.result.type)
