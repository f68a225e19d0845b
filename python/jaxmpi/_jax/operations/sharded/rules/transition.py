"""A change of sharding that moves several axes of the mesh.

    jax.device_put(x, NamedSharding(mesh, P("b", "a")))  # From P("a", "b").

XLA knows some such changes, and gathers the whole array for the others. `transitions.py` finds
them, and `tiles.py` makes each in one exchange.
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
    for site in sites:
        if spec := transitions.wanted_spec(site.operation, site.mesh):
            yield Constraint(site, spec)


register(Rule((stablehlo.TRANSITION,), _plans, _cost_in_xla, constraints=_constraints))
