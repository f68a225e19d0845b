"""The one place that decides whether a plan pays.

It sees only shapes, specs and knobs, so all ranks decide alike.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jaxmpi._jax.operations.sharded import costs, resharding
from jaxmpi._jax.operations.sharded.costs import Cost
from jaxmpi._jax.operations.sharded.rule import Array, Plan, Rule, Site

# Estimates that differ by less than this count as equal.
_TIME_SLACK, _MEMORY_SLACK = 1.05, 1.1
# On a few devices no sort can hold as little as XLA's, which works in place but is far slower. So a
# plan that is this many times as fast may hold more.
_MUCH_FASTER, _MEMORY_SLACK_IF_MUCH_FASTER = 4, 1.5
_LINKS = costs.NODE, costs.NETWORK
_OVERHEAD = Cost(work=10e-6)  # A plan has more steps for XLA's runtime to start.


class Limits(NamedTuple):
    sharded_bytes: int  # Smaller arrays are left to XLA without a look.
    whole_array_bytes: int  # Time may be spent to keep a larger array sharded.
    has_scalapack: Callable[[], bool]  # It loads the library, so it is asked last.


class Estimate(NamedTuple):
    """The costs of a plan and of XLA's way. Their bytes held include operands and results."""

    rule: Rule
    plan: Plan
    ours: Cost
    xla: Cost
    held_afterwards: float  # By our way, should a result have to be gathered after all.
    communicates: bool  # Whether the plan does.


class Decision(NamedTuple):
    estimate: Estimate
    is_taken: bool
    reason: str

    def __str__(self) -> str:
        plan, ours, xla = self.estimate.plan, self.estimate.ours, self.estimate.xla
        outcome = "runs on the shards" if self.is_taken else "is left to XLA"
        return f"{outcome}, as {self.reason}. Our plan, {plan.name}, {ours}. XLA's {xla}"


def decide(
    plans: Iterable[tuple[Rule, Plan]],
    site: Site,
    stock: Site,
    may_communicate: bool,
    limits: Limits,
) -> Decision | None:
    """Gives None if there is no plan.

    `site` is the operation if the plan is taken, and `stock` the same in stock JAX.
    `may_communicate` says that stock JAX communicates to compute its operands or to use its result.
    """
    estimates = [_estimate(rule, plan, site, stock) for rule, plan in plans]
    estimates.sort(key=lambda each: (_gathers_much(each.ours, limits), -seconds_to_spare(each)))
    first = None
    for each in estimates:
        if each.communicates and not (may_communicate or _communicates(each.rule, stock)):
            decision = Decision(each, False, "stock JAX does not communicate here")
        else:
            decision = Decision(each, *verdict(each, limits))
        if decision.is_taken and each.plan.needs_scalapack and not limits.has_scalapack():
            decision = Decision(each, False, "ScaLAPACK cannot serve this program")
        if decision.is_taken:
            return decision
        first = first or decision
    if needed := next((each for each in estimates if each.plan.avoids_failure), None):
        return Decision(needed, True, "XLA's way may fail")
    return first


def verdict(estimate: Estimate, limits: Limits) -> tuple[bool, str]:
    """Whether the plan pays, and why."""
    ours, xla = estimate.ours, estimate.xla
    is_much_faster = all(_MUCH_FASTER * ours.seconds(e) <= xla.seconds(e) for e in _LINKS)
    slack = _MEMORY_SLACK_IF_MUCH_FASTER if is_much_faster else _MEMORY_SLACK
    if max(ours.held, estimate.held_afterwards) > slack * xla.held:
        return False, "our plan would hold more"
    if seconds_to_spare(estimate) >= 0:
        return True, "that is no slower"
    if _is_needed_for_room(estimate, limits):
        return True, "XLA would make a large array whole"
    return False, "our plan would be slower"


def seconds_to_spare(estimate: Estimate) -> float:
    """How much longer the plan could take and still be no slower, on a node and between nodes."""
    ours, xla = estimate.ours, estimate.xla
    return min(_TIME_SLACK * xla.seconds(each) - ours.seconds(each) for each in _LINKS)


def can_afford(seconds: float, taken: Sequence[Estimate], limits: Limits) -> bool:
    """Whether a program's plans still pay if they add this much to each of its runs."""
    if any(each.plan.avoids_failure or _is_needed_for_room(each, limits) for each in taken):
        return True
    return seconds <= sum(max(0, seconds_to_spare(each)) for each in taken)


def _is_needed_for_room(estimate: Estimate, limits: Limits) -> bool:
    ours, xla = estimate.ours, estimate.xla
    return _gathers_much(xla, limits) and ours.gathered < xla.gathered and ours.held < xla.held


def _communicates(rule: Rule, stock: Site) -> bool:
    return rule.cost_in_xla(stock._replace(operands=_in_every_turn(stock.operands))).messages > 0


def _in_every_turn(arrays: Iterable[Array]) -> tuple[Array, ...]:
    """A move before a loop costs nothing in its turns, but is a collective all the same."""
    return tuple(each._replace(is_invariant=False) for each in arrays)


def _gathers_much(cost: Cost, limits: Limits) -> bool:
    return cost.gathered > limits.whole_array_bytes


def _estimate(rule: Rule, plan: Plan, site: Site, stock: Site) -> Estimate:
    """XLA's way starts from our operands, as earlier plans may have left those in shards."""
    made = [each.split_by(spec) for each, spec in zip(site.results, plan.results, strict=True)]
    given = _bytes_of(dict(zip(site.operation.operands, site.operands, strict=True)).values())
    during = resharding.cost_of_all(site.operands, plan.operands) + plan.cost + _OVERHEAD
    back = resharding.cost_of_all(made, [each.spec for each in site.results])
    ours = during.then(back) + Cost(held=given + _bytes_of(made))
    xla = rule.cost_in_xla(site._replace(results=stock.results))
    xla += Cost(held=given + _bytes_of(stock.results))

    # What we split and stock JAX does not may have to be gathered later, so the plan pays for that
    # now. If the next operation takes the shards as they are, that is a saving of its own plan.
    pairs = zip(site.results, stock.results, strict=True)
    split = [(new, old) for new, old in pairs if set(new.axes) - set(old.axes)]
    later = sum((resharding.cost(new, old.spec) for new, old in split), Cost())
    ours += Cost(moved=later.moved, messages=later.messages, work=later.work)
    xla += Cost(gathered=max((old.shard_bytes for _, old in split), default=0))
    afterwards = _bytes_of(site.results) + _bytes_of(old for _, old in split)
    moves = resharding.cost_of_all(_in_every_turn(site.operands), plan.operands)
    return Estimate(rule, plan, ours, xla, afterwards, ours.messages + moves.messages > 0)


def _bytes_of(arrays: Iterable[Array]) -> int:
    return sum(each.shard_bytes for each in arrays)
