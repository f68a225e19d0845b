"""Recognises `jnp.roll`, and `jnp.pad` that wraps, whose parts must not be replaced one by one.

With a fixed shift, JAX writes a concatenation of slices. XLA finds that pattern, and moves only the
halos. With a traced one it writes a slice of a concatenation, which `rules/roll.py` replaces.
"""

from jax.extend.mlir import ir

from jaxmpi._jax.private import mlir


def is_rotation(concatenation: ir.Operation) -> bool:
    if concatenation.name != "stablehlo.concatenate" or len(concatenation.operands) not in (2, 3):
        return False
    first, *middle, last = concatenation.operands
    slices = list(filter(None, (mlir.made_by(each, "stablehlo.slice") for each in (first, last))))
    if len(slices) < 2:
        return False
    array, dim = slices[0].operands[0], mlir.number(concatenation, "dimension")
    if array != slices[1].operands[0] or any(
        mlir.numbers(each, "strides")[dim] > 1 for each in slices
    ):
        return False
    if middle:
        return bool(middle[0] == array)
    start = mlir.numbers(slices[0], "start_indices")[dim]
    end = mlir.numbers(slices[1], "limit_indices")[dim]
    return bool(array.type == concatenation.results[0].type) and start == end


def is_traced_roll(slice: ir.Operation) -> bool:
    maker = slice.name == "stablehlo.dynamic_slice" and mlir.maker_of(slice.operands[0])
    if not (maker and maker.name == "stablehlo.concatenate" and len(maker.operands) == 2):
        return False
    first, second = maker.operands
    return bool(first == second and first.type == slice.result.type)
