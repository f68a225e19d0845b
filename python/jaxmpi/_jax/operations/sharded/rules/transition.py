"""Makes a change of sharding that moves several axes of the mesh.

    jax.device_put(x, NamedSharding(mesh, P("b", "a")))  # From P("a", "b").

    before:  result = own_new_tile(all_gather(old_tile))
    after:   result = ragged_all_to_all(the blocks of old_tile, each to the devices that need it)

XLA knows some such changes, and replicates the array for the others. `transitions.py` finds them,
and `tiles.py` makes each in one exchange.
"""

from collections.abc import Iterator, Sequence

from jaxmpi._jax.operations.sharded import resharding, stablehlo, transitions
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Constraint, Plan, Rule, Site, register


def _plans(site: Site) -> Iterator[Plan]:
    """The operand is brought to the spec that a plan asks for, so nothing is left to do."""
    (array,), (result,) = site.operands, site.results
    if resharding.needs_exchange_of_tiles(array.shape, array.spec, result.spec):
        yield Plan("exchanging tiles", lambda shard: shard, [result.spec], [result.spec], Cost())


def _cost_in_xla(site: Site) -> Cost:
    return resharding.cost_of_replicating(site.operands)


def _constraints(sites: Sequence[Site], _: Sequence[Array]) -> Iterator[Constraint]:
    """Shardy would otherwise move the change to the operation before."""
    for site in sites:
        if specs := transitions.specs_of(site.operation, site.mesh):
            yield Constraint(site, specs[0], operand=0)
            yield Constraint(site, specs[1])


register(Rule((stablehlo.TRANSITION,), _plans, _cost_in_xla, constraints=_constraints))
