"""Chooses the operations of a program that run on the shards.

A plan may leave a result in shards that stock JAX replicates, which changes what the next
operation costs. So we first suppose that every plan is taken, drop those that do not pay, and look
again until all that remain do.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxmpi._jax.operations.sharded import (
    comparison,
    dataflow,
    lowering,
    program,
    shardy,
    stablehlo,
)
from jaxmpi._jax.operations.sharded.comparison import Decision, Limits
from jaxmpi._jax.operations.sharded.program import Program
from jaxmpi._jax.operations.sharded.propagation import Propagation
from jaxmpi._jax.operations.sharded.rule import Mesh, Rule, Site
from jaxmpi._jax.operations.sharded.shardy import Pin

Candidates = Mapping[int, Sequence[Rule]]  # By the places of their operations.
_WINDOWS = ("stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice")


class Selection(NamedTuple):
    decisions: dict[int, tuple[Site, Decision]]  # Also those against a plan.
    pins: tuple[Pin, ...]
    stock: Propagation
    ours: Propagation

    @property
    def taken(self) -> dict[int, tuple[Site, Decision]]:
        return {place: each for place, each in self.decisions.items() if each[1].is_taken}


def select(source: Program, candidates: Candidates, mesh: Mesh, limits: Limits) -> Selection:
    """`mesh` serves the operations of which no array is split."""
    return _Selector(source, mesh, limits).select(candidates)


class _Selector:
    def __init__(self, source: Program, mesh: Mesh, limits: Limits) -> None:
        self._program, self._mesh, self._limits = source, mesh, limits
        self._propagate = functools.cache(functools.partial(Propagation, source))
        self._stock = self._propagate((), ())
        self._follows_collective = functools.cache(self._stock.follows_collective)

    def select(self, candidates: Candidates) -> Selection:
        stock = {at: site for at in candidates if (site := self._stock.site(at, self._mesh))}
        active = {at: candidates[at] for at, site in stock.items() if self._is_eligible(at, site)}
        unrelated = [at for at in stock if at not in active]
        decisions: dict[int, tuple[Site, Decision]] = {}
        while True:
            ours, pins = self._suppose(active, unrelated)
            found = {at: self._decide(at, active[at], ours, stock[at]) for at in active}
            decisions = {at: each for at, each in decisions.items() if at not in active}
            decisions |= {at: each for at, each in found.items() if each}
            paying = {at: active[at] for at, each in found.items() if each and each[1].is_taken}
            if len(paying) in (0, len(active)):
                return Selection(dict(sorted(decisions.items())), pins, self._stock, ours)
            active = paying

    def _is_eligible(self, place: int, stock: Site) -> bool:
        """What has nothing to do with any sharded array stays whole."""
        return any(each.axes for each in stock.arrays) or self._follows_collective(place)

    def _decide(
        self, place: int, rules: Sequence[Rule], ours: Propagation, stock: Site
    ) -> tuple[Site, Decision] | None:
        if not (site := ours.site(place)):
            return None
        if any(each.axes for each in stock.arrays) and site.mesh != stock.mesh:
            return None
        follows = self._follows_collective(place)
        with lowering.tracing(site.mesh):
            decision = comparison.decide(rules, site, stock, follows, self._limits)
        return decision and (site, decision)

    def _suppose(
        self, active: Candidates, unrelated: Sequence[int]
    ) -> tuple[Propagation, tuple[Pin, ...]]:
        """How the arrays are split if all of these operations are replaced."""
        kept = tuple(at for at, rules in active.items() if self._keeps_spec(at, rules))
        pins = tuple(self._constraints(active, self._propagate(kept, ())))
        if (ours := self._propagate(kept, pins)) is not self._stock:
            pins += (*self._shield_unrelated(unrelated, ours), *self._shield_loops(active, ours))
        return self._propagate(kept, pins), pins

    def _keeps_spec(self, place: int, rules: Sequence[Rule]) -> bool:
        largest = max(map(stablehlo.bytes_of, self._program.operations[place].results))
        return largest >= self._limits.sharded_bytes and any(each.keeps_spec for each in rules)

    def _constraints(self, active: Candidates, found: Propagation) -> Iterator[Pin]:
        sites: dict[tuple[Rule, Mesh], list[Site]] = {}
        places = {self._program.operations[at]: at for at in active}
        for place, rules in active.items():
            if site := found.site(place, self._mesh):
                for rule in rules:
                    sites.setdefault((rule, site.mesh), []).append(site)
        for (rule, mesh), own in sites.items():
            with lowering.tracing(mesh):
                constraints = list(rule.constraints(own, found.sharded_ends))
            for site, spec, operand in constraints:
                yield Pin(places[site.operation], operand, mesh, spec)

    def _shield_unrelated(self, places: Sequence[int], ours: Propagation) -> Iterator[Pin]:
        """Specs also spread backwards, and XLA would have to gather what they reach."""
        for place in places:
            if self._program.operations[place].name != "stablehlo.broadcast_in_dim":
                yield from (pin for pin, _ in self._as_in_stock(place, ours))

    def _shield_loops(self, active: Candidates, ours: Propagation) -> Iterator[Pin]:
        """An array that we leave in shards could cost a collective in each turn of a loop.

        So it is gathered before a loop that has no plan inside, if it is small, or if the loop
        would gather it anyway.
        """
        operations = self._program.operations
        loops = {at for at, each in enumerate(operations) if each.name == dataflow.LOOP}
        for place in active:
            loops -= set(map(program.place_of, dataflow.control_flow_around(operations[place])))
        for place in sorted(loops):
            carried = operations[place].regions[1].blocks[0].arguments
            for pin, size in self._as_in_stock(place, ours):
                users = (use.owner.operation.name for use in carried[pin.operand].uses)
                if size <= self._limits.whole_array_bytes or any(e in _WINDOWS for e in users):
                    yield pin

    def _as_in_stock(self, place: int, ours: Propagation) -> Iterator[tuple[Pin, int]]:
        """For each operand that only we split: what undoes that, and the array's bytes."""
        if place not in ours.operations or place not in self._stock.operations:
            return
        operands: Any = (each.operations[place].operands for each in (ours, self._stock))
        for at, (new, old) in enumerate(zip(*operands, strict=True)):
            axes = [shardy.axes_of(shardy.sharding_of(each)) for each in (new, old)]
            array = self._stock.array(old) if axes[0] - axes[1] else None
            if array and set(array.axes) <= set(dict(self._mesh.sizes)):
                yield Pin(place, at, self._mesh, array.spec), array.bytes
