"""Chooses the operations of a program that run on the shards.

A plan may leave a result in shards that stock JAX replicates, which changes what the next
operation costs. So we first suppose that every plan is taken, drop those that do not pay, and look
again until all that remain do.
"""

import functools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxmpi._jax.operations.sharded import (
    comparison,
    dataflow,
    lowering,
    program,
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
    return _Selector(source, candidates, mesh, limits).select()


class _Selector:
    """An operation is named by its place. It is active for as long as it may still be replaced."""

    def __init__(self, source: Program, candidates: Candidates, mesh: Mesh, limits: Limits) -> None:
        self._program, self._rules, self._mesh, self._limits = source, candidates, mesh, limits
        self._propagate = functools.cache(functools.partial(Propagation, source))
        self._stock = self._propagate((), ())
        self._follows_collective = functools.cache(self._stock.follows_collective)
        self._in_stock = {at: site for at in candidates if (site := self._stock.site(at, mesh))}
        self._eligible = list(filter(self._is_eligible, self._in_stock))

    def select(self) -> Selection:
        active = self._eligible
        decisions: dict[int, tuple[Site, Decision] | None] = {}
        while True:
            ours, pins = self._suppose(active)
            decisions |= {place: self._decide(place, ours, pins) for place in active}
            made = {place: each for place, each in decisions.items() if each}
            selection = Selection(made, pins, self._stock, ours)
            if len(selection.taken) in (0, len(active)):
                return selection
            active = list(selection.taken)

    def _is_eligible(self, place: int) -> bool:
        """What has nothing to do with any sharded array stays whole."""
        arrays = self._in_stock[place].arrays
        return any(each.axes for each in arrays) or self._follows_collective(place)

    def _decide(
        self, place: int, ours: Propagation, pins: Sequence[Pin]
    ) -> tuple[Site, Decision] | None:
        site, stock = ours.site(place), self._in_stock[place]
        if not site or (site.mesh != stock.mesh and any(each.axes for each in stock.arrays)):
            return None
        rules, follows = self._rules[place], self._follows_collective(place)
        with lowering.tracing(site.mesh):
            decision = comparison.decide(rules, site, stock, follows, self._limits)
        if decision and (decision.estimate.plan.body or any(e.place == place for e in pins)):
            return site, decision
        return None

    def _suppose(self, active: Sequence[int]) -> tuple[Propagation, tuple[Pin, ...]]:
        """How the arrays are split if all of these operations are replaced."""
        kept = tuple(filter(self._keeps_spec, active))
        pins = tuple(self._constraints(set(active), self._propagate(kept, ())))
        if (ours := self._propagate(kept, pins)) is not self._stock:
            pins += (*self._shield_unrelated(ours), *self._shield_loops(active, ours))
        return self._propagate(kept, pins), pins

    def _keeps_spec(self, place: int) -> bool:
        largest = max(map(stablehlo.bytes_of, self._program.operations[place].results))
        is_large = largest >= self._limits.sharded_bytes
        return is_large and any(each.keeps_spec for each in self._rules[place])

    def _constraints(self, active: Container[int], found: Propagation) -> Iterator[Pin]:
        """A rule also sees the operations that are no longer active, as those may be partners."""
        sites: dict[tuple[Rule, Mesh], list[Site]] = {}
        places = {self._program.operations[at]: at for at in self._eligible}
        for place in self._eligible:
            if site := found.site(place, self._mesh):
                for rule in self._rules[place]:
                    sites.setdefault((rule, site.mesh), []).append(site)
        for (rule, mesh), own in sites.items():
            with lowering.tracing(mesh):
                constraints = list(rule.constraints(own, found.sharded_ends))
            for site, spec, operand in constraints:
                if places[site.operation] in active:
                    yield Pin(places[site.operation], operand, mesh, spec)

    def _shield_unrelated(self, ours: Propagation) -> Iterator[Pin]:
        """Specs also spread backwards, and XLA would have to gather an operand that they reach."""
        for place in sorted(self._in_stock.keys() - self._eligible):
            if any(each.keeps_spec for each in self._rules[place]):
                yield from (pin for pin, _ in self._as_in_stock(place, ours))

    def _shield_loops(self, active: Sequence[int], ours: Propagation) -> Iterator[Pin]:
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
            added = ours.axes_of(new) - self._stock.axes_of(old)
            mesh, array = added and added.pop().mesh, self._stock.array(old)
            if mesh and array and set(array.axes) <= dict(mesh.sizes).keys():
                yield Pin(place, at, mesh, array.spec), array.bytes
