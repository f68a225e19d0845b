"""The SVD of a wide matrix, from that of its transpose: if x.T = u s vh, then x = vh.T s u.T."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax

from jaxmpi._jax.operations.sharded.rule import Array, Plan, Site


def plans_for_svd(plans: Callable[[Site], Iterable[Plan]], site: Site) -> Iterator[Plan]:
    """`plans` gives those for a matrix that is not wide."""
    rows, columns = site.operands[0].shape
    if rows >= columns:
        yield from plans(site)
        return
    results = tuple(_results(_transposed, site.results))
    for plan in plans(site._replace(operands=(_transposed(site.operands[0]),), results=results)):
        yield plan._replace(
            body=functools.partial(_body, plan.body),
            operands=[plan.operands[0][::-1]],
            results=_results(lambda spec: spec[::-1], plan.results),
        )


def _transposed(array: Array) -> Array:
    return array._replace(shape=array.shape[::-1], spec=array.spec[::-1])


def _results(transpose: Callable[[Any], Any], results: Sequence[Any]) -> list[Any]:
    workspace, values, u, vh, status = results
    return [transpose(workspace), values, transpose(vh), transpose(u), status]


def _body(body: Any, shard: jax.Array) -> Any:
    return _results(lambda array: array.T, body(shard.T))
