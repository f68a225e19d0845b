"""What the rules for LAPACK's gesdd share.

The call gives a workspace as large as the matrix, the singular values, U, V* and a status. It has
room for U and V* even if it does not compute them.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxmpi._jax.operations.sharded import costs, stablehlo
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Site, Ties
from jaxmpi._jax.operations.sharded.shards import Arrays

# The letters for the singular vectors that it is to give.
ONLY_VALUES, THIN, FULL = "N", "S", "A"

_Each = TypeVar("_Each")  # What stands for a result: its description, its spec or its shard.


def mode_of(site: Site) -> str:
    return stablehlo.letters_of(site.operation)["mode"]


def unused_vectors(site: Site) -> list[jax.Array]:
    """Shards of U and V*, split as the program has them, so that nothing has to move."""
    return [jnp.zeros(each.shard_shape, each.dtype) for each in site.results[2:4]]


def ties(site: Site) -> Ties:
    """U and V* are split as the matrix is, unless they are small beside a shard of it."""
    shard = site.operands[0].size / math.prod(size for _, size in site.mesh.sizes)
    vectors = () if mode_of(site) == ONLY_VALUES else (3, 4)
    tied = 0, 1, *(at for at in vectors if 2 * site.arrays[at].size > shard)
    return tuple(tuple((at, dim) for at in tied) for dim in (0, 1))


def also_if_wide(plans: Callable[[Site], Iterable[Plan]], site: Site) -> Iterator[Plan]:
    """`plans` takes no wide matrix, but its transpose: if x.T = u s vh, then x = vh.T s u.T."""
    (matrix,) = site.operands
    if matrix.shape[0] >= matrix.shape[1]:
        yield from plans(site)
        return
    results = tuple(_results(_transposed, site.results))
    for plan in plans(site._replace(operands=(_transposed(matrix),), results=results)):
        shard = matrix.split_by(plan.operands[0][::-1]).shard_bytes
        copies = 1 if mode_of(site) == ONLY_VALUES else 2
        yield plan._replace(
            cost=plan.cost + costs.transpose(copies * shard).holding(shard),
            body=functools.partial(_body, plan.body),
            operands=[plan.operands[0][::-1]],
            results=_results(lambda spec: spec[::-1], plan.results),
        )


def _transposed(array: Array) -> Array:
    return array._replace(shape=array.shape[::-1], spec=array.spec[::-1])


def _results(transpose: Callable[[_Each], _Each], results: Sequence[_Each]) -> list[_Each]:
    workspace, values, u, vh, status = results
    return [transpose(workspace), values, transpose(vh), transpose(u), status]


def _body(body: Any, shard: jax.Array) -> Arrays:
    return _results(lambda array: array.T, body(shard.T))
