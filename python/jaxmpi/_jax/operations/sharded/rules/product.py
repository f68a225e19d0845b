"""Runs x @ y.T, x @ y and x.T @ x, for two large matrices of one size whose rows are sharded.

    before:  result = x @ all_gather(y).T

    after:   for each device, in turn:
                 result[:, the rows that y now holds] = x @ y.T
                 y = the previous device's y

XLA would gather one of them, or sum the whole result. Here blocks go round a ring, one at a time.
A layer's weights and its batch seldom have one size, and are left to XLA: their blocks may be tiny.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import costs, resharding, shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.shards import Arrays, Axes
from jaxmpi._jax.private import mlir
from jaxmpi._jax.private.mlir import Value


def _is_of_equals(product: ir.Operation) -> bool:
    left, right = (each.type for each in product.operands)
    if not left.rank == right.rank == 2 or math.prod(left.shape) != math.prod(right.shape):
        return False
    (summed, _), (batch, _) = mlir.axes_of_product(product)
    is_square = left.shape[0] == left.shape[1]
    if summed == [0] and not is_square and len(set(map(_source_of, product.operands))) > 1:
        return False  # The gradient of a layer's weights.
    is_plain = len(summed) == 1 and not batch and "algorithm" not in product.attributes
    return is_plain and left.element_type == right.element_type == product.result.type.element_type


def _summed_dims(site: Site) -> list[int]:
    return [dim for (dim,) in mlir.axes_of_product(site.operation)[0]]


def _sums_over_devices(site: Site) -> Axes:
    """The axes over which the summed dimensions of both operands are split, as in x.T @ x."""
    left, right = (e.spec[at] for e, at in zip(site.operands, _summed_dims(site), strict=True))
    return left if left == right else ()


def _plans(site: Site) -> Iterator[Plan]:
    (result,), summed = site.results, _summed_dims(site)
    kept = 0 if result.spec[0] else 1  # The operand that stays, and its dimension of the result.
    axes, moving = result.spec[kept], site.operands[1 - kept]
    if not axes or result.spec[1 - kept] or axes not in moving.spec:
        return
    count = shards.devices(axes)
    work = _cost_of_product(site, count)
    sums = result.shard_size * np.dtype(_type_of_sums(result.dtype)).itemsize
    if _sums_over_devices(site) == axes:
        both = [shards.with_entry([(), ()], at, axes) for at in summed]
        turn = (costs.permute(sums) + costs.copy(sums)).holding(2 * sums - result.shard_bytes)
        cost = work + (count - 1) * turn
        body = functools.partial(_ring_of_sums, summed, kept, axes)
        yield Plan("passing sums round a ring", body, both, [result.spec], cost)
        return
    split = moving.spec.index(axes)
    if moving.spec[1 - split] or site.operands[kept].spec[summed[kept]]:
        return
    # It travels as it lies in memory, so that the transpose in x @ x.T is never made.
    views = _views_of(site.operation.operands[1 - kept])
    is_flipped = sum(each.name == "stablehlo.transpose" for each in views) % 2 == 1
    # Each turn adds to all of the result, or fills one block of it.
    filled = sums if split == summed[1 - kept] else sums / count
    cost = work + (count - 1) * costs.permute(moving.shard_bytes) + count * costs.copy(filled)
    cost += Cost(held=sums + moving.shard_bytes * (count > 2))  # The last block is still in use.
    if split == summed[1 - kept]:  # The matching part of the other operand is cut out for it.
        cost += Cost(held=site.operands[kept].shard_bytes / count)
    own = shards.with_entry([axes] * 2, summed[kept], ())
    yield Plan(
        f"passing {'transposed ' * is_flipped}blocks round a ring",
        functools.partial(_ring, result.shard_shape, summed, kept, split, is_flipped, axes),
        shards.with_entry([moving.spec] * 2, kept, own),
        [result.spec],
        cost,
    )


def _cost_of_product(site: Site, devices: int) -> Cost:
    (result,), depth = site.results, site.operands[0].shape[_summed_dims(site)[0]]
    return costs.flops(2 * result.size * depth / devices, result.dtype)


def _cost_in_xla(site: Site) -> Cost:
    (result,), split = site.results, max((each.axes for each in site.arrays), key=len)
    work = _cost_of_product(site, shards.devices(split))
    if axes := _sums_over_devices(site):
        gathering = Cost(held=result.bytes * bool(result.axes), gathered=result.bytes)
        return work + costs.all_reduce(result.bytes, shards.devices(axes)).holding(0) + gathering
    if not all(each.axes for each in site.operands):
        return work
    return work + resharding.cost_of_replicating([site.operands[bool(result.spec[0])]])


def _views_of(value: Value) -> list[ir.Operation]:
    """The operations that make it the transpose or the conjugate of a matrix, from the last."""
    maker = mlir.maker_of(value)
    is_view = maker and maker.name.partition(".")[2] in ("transpose", "conj", "complex", "real")
    return [maker, *_views_of(maker.operands[0])] if maker and is_view else []


def _source_of(value: Value) -> Value:
    return views[-1].operands[0] if (views := _views_of(value)) else value


def _ring_of_sums(summed: list[int], kept: int, axes: Axes, *both: jax.Array) -> jax.Array:
    """x.T @ x. Each block of the result goes round, and each device adds its rows' part."""
    count, free = shards.devices(axes), 1 - summed[kept]
    length = shards.length(both[kept].shape[free], axes)
    own = shards.resized(both[kept], shards.with_entry(both[kept].shape, free, count * length))

    def part(block: jax.Array) -> jax.Array:
        pair = shards.with_entry(
            both, kept, lax.dynamic_slice_in_dim(own, block * length, length, free)
        )
        return _product(pair, summed)

    def step(_: jax.Array, held: Arrays) -> Arrays:
        total, block = shards.shift(held, axes, 1)
        return total + part(block), block

    first = shards.shift(lax.axis_index(axes), axes, 1)
    last: jax.Array = lax.fori_loop(1, count, step, (part(first), first))[0].astype(own.dtype)
    return last


def _product(pair: Sequence[jax.Array], summed: Sequence[int]) -> jax.Array:
    numbers, dtype = (((summed[0],), (summed[1],)), ((), ())), _type_of_sums(pair[0].dtype)
    return lax.dot_general(pair[0], pair[1], numbers, preferred_element_type=dtype)


def _type_of_sums(dtype: np.dtype) -> jax.typing.DTypeLike:
    return jnp.float32 if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4 else dtype


def _ring(
    shape: tuple[int, ...],
    summed: list[int],
    kept: int,
    split: int,
    is_flipped: bool,
    axes: Axes,
    *both: jax.Array,
) -> jax.Array:
    """`shape` is that of the result's shard, and `split` the moving operand's sharded dimension."""
    count, own, dtype = shards.devices(axes), both[kept], both[0].dtype
    is_summed, length = split == summed[1 - kept], both[1 - kept].shape[split]
    if is_summed:
        own = shards.resized(own, shards.with_entry(own.shape, summed[kept], count * length))
    total = jnp.zeros(
        shape if is_summed else shards.with_entry(shape, 1 - kept, count * length),
        _type_of_sums(dtype),
    )

    def use(total: jax.Array, block: jax.Array, source: jax.Array) -> jax.Array:
        block, start = block.T if is_flipped else block, source * length
        part = lax.dynamic_slice_in_dim(own, start, length, summed[kept]) if is_summed else own
        pair = shards.with_entry([block] * 2, kept, part)
        numbers = shards.with_entry([summed[1 - kept]] * 2, kept, summed[kept])
        made = _product(pair, numbers)
        if is_summed:
            return total + made
        return lax.dynamic_update_slice_in_dim(total, made, start, 1 - kept)

    def step(_: jax.Array, state: Arrays) -> Arrays:
        total, *held = state
        held = shards.shift(held, axes, 1)
        return use(total, *held), *held

    first = both[1 - kept].T if is_flipped else both[1 - kept], lax.axis_index(axes)
    total, _, _ = lax.fori_loop(1, count, step, (use(total, *first), *first))
    return shards.resized(total, shape).astype(dtype)


register(Rule(("stablehlo.dot_general",), _plans, _cost_in_xla, _is_of_equals, least_share=16))
