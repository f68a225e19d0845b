"""Runs x[:, None] - y[None], where x and y are split over the same devices.

    before:  result = broadcast(x) - all_to_all(broadcast(y))  # A large array moves.
    after:   result = broadcast(x) - broadcast(all_gather(y))  # A small one does.

XLA would broadcast each as it is split, and then exchange one of the large results. Here one side
stays split, and each small array that is broadcast along the other side is gathered first.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded import costs, resharding, shards
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Constraint, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.shards import Spec
from jaxmpi._jax.private import mlir

_BROADCAST = "stablehlo.broadcast_in_dim"
_LEAST_GROWTH = 16  # From the elements of a product's operand to those of its result.


class _Conflict(NamedTuple):
    """Two dimensions that are both split over one axis of the mesh."""

    axis: str
    kept_size: int
    gathered_size: int
    kept_is_first: bool


def _expands(broadcast: ir.Operation) -> bool:
    return 1 < math.prod(broadcast.operands[0].type.shape) < math.prod(broadcast.result.type.shape)


def _partners(sites: Sequence[Site]) -> Iterator[tuple[Site, Site]]:
    """Pairs the broadcasts that meet in one operation, and vary along different dimensions."""
    earlier: dict[ir.Operation, Site] = {}
    for each in sites:
        for use in each.operation.result.uses:
            other = earlier.setdefault(use.owner.operation, each)
            if other.results[0].shape == each.results[0].shape and _added(other) != _added(each):
                yield other, each


def _added(site: Site) -> set[int]:
    """Gives the dimensions along which it repeats."""
    dims = mlir.numbers(site.operation, "broadcast_dimensions")
    return {at for at, size in enumerate(site.results[0].shape) if at not in dims and size > 1}


def _split_dims(site: Site) -> dict[str, int]:
    """Gives the result's dimension for each axis that splits the operand."""
    dims = mlir.numbers(site.operation, "broadcast_dimensions")
    return {axis: at for at, axes in zip(dims, site.operands[0].spec, strict=True) for axis in axes}


def _conflicts(sites: Sequence[Site], ends: Sequence[Array]) -> Iterator[_Conflict]:
    for one, other in _partners(sites):
        shape, others = one.results[0].shape, _split_dims(other)
        for axis, at in _split_dims(one).items():
            first, second = sorted((at, others.get(axis, at)))
            if first == second:
                continue
            sizes = shape[first], shape[second]
            by_columns = any(_is_by_columns(each, axis, sizes) for each in ends)
            keeps_first = sizes[0] > sizes[1] or (sizes[0] == sizes[1] and not by_columns)
            yield _Conflict(axis, max(sizes), min(sizes), keeps_first)


def _is_by_columns(array: Array, axis: str, sizes: tuple[int, int]) -> bool:
    dims = enumerate(zip(array.shape, array.spec, strict=True))
    return any(
        axis in axes and n == sizes[1] and sizes[0] in array.shape[:at] for at, (n, axes) in dims
    )


def _constraints(sites: Sequence[Site], ends: Sequence[Array]) -> Iterator[Constraint]:
    """Splits each such result along a dimension that it repeats, so XLA gathers its operand."""
    conflicts = set(_conflicts(sites, ends))
    for site in sites if conflicts else ():
        (result,) = site.results
        moved = {
            axis: new
            for axis, at in _split_dims(site).items()
            for new in sorted(_added(site))
            if _Conflict(axis, result.shape[new], result.shape[at], new < at) in conflicts
        }
        if moved:
            spec = tuple(
                (*(a for a in moved if moved[a] == at), *(a for a in axes if a not in moved))
                for at, axes in enumerate(result.spec)
            )
            yield Constraint(site, spec)


def _crossing_axes(site: Site) -> set[str]:
    """Gives the axes that split the operand, and split the result along a repeated dimension."""
    return {a for at in _added(site) for a in site.results[0].spec[at] if a in _split_dims(site)}


def _plans(site: Site) -> Iterator[Plan]:
    if crossing := _crossing_axes(site):
        small = tuple(tuple(a for a in axes if a not in crossing) for axes in site.operands[0].spec)
        yield Plan("gathering the small operand", None, [small], [site.results[0].spec], Cost())


def _cost_in_xla(site: Site) -> Cost:
    """The large result is written out and exchanged, where it could have been fused."""
    size, devices = site.results[0].shard_bytes, shards.devices(site.operands[0].axes)
    return costs.all_to_all(size, devices) + costs.copy(size).holding(size)


def _has_small_operands(product: ir.Operation) -> bool:
    """That is so in `x @ y.T` for two lists of points."""
    sizes = [math.prod(each.type.shape) for each in (*product.operands, product.result)]
    return _LEAST_GROWTH * max(sizes[:2]) <= sizes[2]


def _gathered_operands(site: Site) -> list[Spec]:
    """Each operand keeps the axes that split the result along a dimension of its own."""
    summed, batch = mlir.axes_of_product(site.operation)
    of_result, specs = iter(site.results[0].spec[len(batch[0]) :]), []
    for side, array in enumerate(site.operands):
        free = (at for at in range(len(array.shape)) if at not in (*summed[side], *batch[side]))
        wanted = {at: next(of_result) for at in free}
        pairs = enumerate(array.spec)
        specs.append(tuple(axes * (wanted.get(at, axes) == axes) for at, axes in pairs))
    return specs


def _plans_for_product(site: Site) -> Iterator[Plan]:
    """This is XLA's own way, but equal products then stay equal. See `lowering.all_gather`."""
    if (specs := _gathered_operands(site)) != [each.spec for each in site.operands]:
        cost = _cost_of_product(site)
        yield Plan("gathering a small operand", None, specs, [site.results[0].spec], cost)


def _cost_of_product(site: Site) -> Cost:
    depth = (site.operands[0].shape[at] for at in mlir.axes_of_product(site.operation)[0][0])
    (result,) = site.results
    return costs.flops(2 * result.shard_size * math.prod(depth), result.dtype) + costs.copy(
        result.shard_bytes
    )


def _cost_of_product_in_xla(site: Site) -> Cost:
    return resharding.cost_of_all(site.operands, _gathered_operands(site)) + _cost_of_product(site)


def _keep_products(sites: Sequence[Site], _: Sequence[Array]) -> Iterator[Constraint]:
    return (Constraint(e, e.results[0].spec) for e in sites if any(_plans_for_product(e)))


register(Rule((_BROADCAST,), _plans, _cost_in_xla, _expands, constraints=_constraints))
register(
    Rule(
        ("stablehlo.dot_general",),
        _plans_for_product,
        _cost_of_product_in_xla,
        _has_small_operands,
        constraints=_keep_products,
        least_share=16,
    )
)
