"""Runs jnp.roll by a traced number, which JAX writes as a slice of `x` joined to itself.

    before:  x = all_gather(shard)
             result = own_rows(concatenate([x, x])[k : k + n])

    after:   result[: n - k] = x[k:]  # Each row goes straight to the device that needs it.
             result[n - k :] = x[:k]

The concatenation is never made.
"""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp

from jaxmpi._jax.operations.sharded import costs, resharding, rotations, shards, window_copies
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site, register
from jaxmpi._jax.operations.sharded.rules import read_window
from jaxmpi._jax.operations.sharded.windows import Range, Window


def _from_row(array: Array, dim: int, start: jax.Array | None) -> Window:
    ranges = Window.all_of(array).ranges
    return Window(array, shards.with_entry(ranges, dim, Range(start, array.shape[dim])))


def _plans(site: Site) -> Iterator[Plan]:
    (doubled, *starts), (result,) = site.operands, site.results
    dim = next(at for at, size in enumerate(result.shape) if size < doubled.shape[at])
    if doubled.spec[dim] and result.spec[dim]:
        array = result.split_by(doubled.spec)
        # Each row moves in one of the two copies.
        cost = window_copies.cost(_from_row(array, dim, None), Window.all_of(array))
        body, specs = functools.partial(_roll, array, dim), [e.spec for e in (doubled, *starts)]
        yield Plan("moving both parts", body, specs, [array.spec], cost, skips_maker=True)


def _cost_in_xla(site: Site) -> Cost:
    """It gathers `x`, and at best never writes the concatenation out."""
    array = site.results[0].split_by(site.operands[0].spec)
    return resharding.cost_of_replicating([array]) + costs.copy(site.results[0].shard_bytes)


def _roll(array: Array, dim: int, shard: jax.Array, *starts: jax.Array) -> jax.Array:
    size = array.shape[dim]
    start = jnp.clip(starts[dim], 0, min(size, jnp.iinfo(starts[dim].dtype).max)).astype(jnp.int64)
    made = jnp.zeros_like(shard)
    for each in (start, start - size):
        made = window_copies.write(_from_row(array, dim, each), Window.all_of(array), shard, made)
    return made


register(
    Rule(
        ("stablehlo.dynamic_slice",),
        _plans,
        _cost_in_xla,
        rotations.is_traced_roll,
        ties=read_window.ties_of_dynamic_slice,
    )
)
