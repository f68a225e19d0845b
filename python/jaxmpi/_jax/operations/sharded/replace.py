"""Applies the rules to a program, before XLA compiles it.

The replacements are plain StableHLO, so the compilation cache and all ranks see the same program.
"""

from jax.extend.mlir import ir

from jaxmpi._bootstrap import settings
from jaxmpi._jax.compiler.identity.digest import digest
from jaxmpi._jax.operations.sharded import (
    comparison,
    factor_reuse,
    lowering,
    rules,
    selection,
    shardy,
    stablehlo,
    stencils,
    strip_mining,
    transitions,
)
from jaxmpi._jax.operations.sharded.agreement import Agreement
from jaxmpi._jax.operations.sharded.comparison import Limits
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.rule import Mesh, Plan, Rule, Site
from jaxmpi._jax.operations.sharded.selection import Selection
from jaxmpi._jax.operations.sharded.shardy import Pin
from jaxmpi._jax.private import mlir
from jaxmpi._jax.programs import OnShards


def on_shards(module: ir.Module, limits: Limits, *, spans_ranks: bool) -> OnShards | None:
    """Takes StableHLO, and gives an edited copy, or None if no plan pays."""
    meshes = list(shardy.meshes_of(module).values())
    functions = mlir.symbols_of(module).values()
    operations = (each for function in functions for each in stablehlo.operations_of(function))
    has_transitions = any(map(transitions.has_several_axes, meshes))
    if not meshes or not (has_transitions or any(_rules_for(e, limits) for e in operations)):
        return None
    with module.context, ir.Location.unknown():
        program = Program(module)
        chosen = _select(program, meshes[0], limits)
        found, digests = stencils.find(chosen), []
        if found:
            digests.append(_rewrite_stencils(program, chosen, found, spans_ranks))
            program = Program(program.module)
            chosen = _select(program, meshes[0], limits)
        if strip_mining.apply(program, chosen, limits.whole_array_bytes):
            chosen = _select(program, meshes[0], limits)
        # They are looked for last, as other plans may have done away with them.
        if has_transitions and transitions.mark(program, chosen, limits.sharded_bytes):
            chosen = _select(program, meshes[0], limits)
        for site, decision in chosen.decisions.values() if settings.verbose() else ():
            settings.explain(f"{stablehlo.describe(site.operation)} {decision}")
        if not (chosen.taken or found):
            return None
        program.prepare_for_edits()
        agreement = Agreement(program, chosen) if spans_ranks else None
        estimates = [decision.estimate for _, decision in chosen.taken.values()]
        is_cheap = not agreement or comparison.can_afford(agreement.seconds, estimates, limits)
        if not (is_cheap or found):
            settings.explain("all these are left to XLA: comparing the ranks' inputs costs more")
            return None
        if agreement:
            agreement.add_checks()
        _apply(program, chosen)
        return OnShards(program.module, digest(*digests, agreement.digest) if agreement else 0)


def _rewrite_stencils(
    program: Program, chosen: Selection, found: list[stencils.Stencil], spans_ranks: bool
) -> int:
    """Gives the digest of what the ranks have to agree on.

    XLA then splits their results by itself, so the next selection cannot tell that stock JAX would
    not. What follows from that is settled here.
    """
    program.prepare_for_edits()
    agreement = Agreement(program, chosen._replace(decisions={})) if spans_ranks else None
    if agreement:
        agreement.add_checks()
    shardy.pin_ends(program.main, chosen.stock.main, chosen.ours.main)
    for each in found:
        stencils.rewrite(each)
    return agreement.digest if agreement else 0


def _select(program: Program, mesh: Mesh, limits: Limits) -> Selection:
    found = {at: _rules_for(each, limits) for at, each in enumerate(program.operations)}
    return selection.select(program, {at: each for at, each in found.items() if each}, mesh, limits)


def _rules_for(operation: ir.Operation, limits: Limits) -> list[Rule]:
    """Gives the rules that may cover it, before it is known how its arrays are split."""
    if not (found := rules.by_operation().get(stablehlo.kind_of(operation))):
        return []
    sizes = list(map(stablehlo.bytes_of, (*operation.operands, *operation.results)))
    large = (each for each in found if max(sizes) >= each.least_share * limits.sharded_bytes)
    return [each for each in large if min(sizes) > 0 and each.may_cover(operation)]


def _apply(program: Program, chosen: Selection) -> None:
    taken = {site.operation: (site, each.estimate) for site, each in chosen.taken.values()}
    reuses = list(factor_reuse.find(taken))
    for reuse in reuses:
        for site in (reuse.factor, *(each.site for each in reuse.solves)):
            del taken[site.operation]
    # A constraint changes an operation's operands, so `taken` cannot be searched after this.
    for pin in chosen.pins:
        shardy.constrain(program.operations[pin.place], pin)
    # All are lowered first, as a rule may look at the operations around its own.
    plans = [(site, estimate.plan) for site, estimate in taken.values()]
    plans = [(_past_maker(site) if plan.skips_maker else site, plan) for site, plan in plans]
    texts = [(site, lowering.replacement(site, plan)) for site, plan in plans if plan.body]
    for place, (site, decision) in chosen.taken.items():
        if not decision.estimate.plan.body:
            _prepare_for_xla(program, place, site, decision.estimate.plan)
    for site, text in texts:
        stablehlo.replace_by_call(program.module, site.operation, text, site.mesh.name)
    for reuse in reuses:
        factor_reuse.apply(program.module, reuse)
    shardy.pin_ends(program.main, chosen.stock.main, chosen.ours.main)
    program.module.operation.verify()


def _prepare_for_xla(program: Program, place: int, site: Site, plan: Plan) -> None:
    """The operation stays. Its operands are gathered as the plan says, and its result is pinned."""
    operation = site.operation
    for at, (array, spec) in enumerate(zip(site.operands, plan.operands, strict=True)):
        if spec != array.spec:
            text, given = lowering.all_gather(site.mesh, array, spec), [operation.operands[at]]
            with operation.location, ir.InsertionPoint(operation):
                made = stablehlo.add_call(program.module, text, site.mesh.name, given)
            operation.operands[at] = made[0]
    shardy.constrain(operation, Pin(place, None, site.mesh, site.results[0].spec))


def _past_maker(site: Site) -> Site:
    """The operation is invalid from here until it is replaced."""
    value = site.operation.operands[0] = mlir.maker_of_result(site.operation.operands[0]).operands[
        0
    ]
    first = site.operands[0]._replace(shape=tuple(value.type.shape))
    return site._replace(operands=(first, *site.operands[1:]))
