"""Runs a pad that shifts a replicated array, for a sharded result.

    u + lax.pad(v, 0.0, [(-1, 1, 0)])  # `u` is sharded, and `v` is replicated.

    before:  u + own_rows(v)  # That is wrong.
    after:   u + own_rows(pad(v))

XLA leaves out such a pad, because it does not change the array's shape, and so gives wrong values.
Here each device pads all of the array, of which XLA then computes only the device's part.
"""

import functools
from collections.abc import Iterator

from jax import lax
from jax.extend.mlir import ir

from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Plan, Rule, Site, register
from jaxmpi._jax.private import mlir

_AMOUNTS = ("edge_padding_low", "edge_padding_high", "interior_padding")


def _cuts(pad: ir.Operation) -> bool:
    """The shape that counts is rounded up to equal shards, so any pad that cuts may keep it."""
    return any(min(mlir.numbers(pad, each), default=0) < 0 for each in _AMOUNTS)


def _plans(site: Site) -> Iterator[Plan]:
    (array, _), (result,) = site.operands, site.results
    if result.axes and not array.axes:
        amounts = list(zip(*(mlir.numbers(site.operation, e) for e in _AMOUNTS), strict=True))
        body = functools.partial(lax.pad, padding_config=amounts)
        specs = [array.spec, ()], [array.spec]
        yield Plan(
            "padding all of it", body, *specs, Cost(), own_operands=(0, 1), avoids_failure=True
        )


register(Rule(("stablehlo.pad",), _plans, lambda _: Cost(), _cuts, least_share=0))
