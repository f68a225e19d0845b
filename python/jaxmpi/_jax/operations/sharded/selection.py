"""Chooses the operations of a program that run on the shards.

A plan may leave a result in shards that stock JAX replicates, which changes what the next
operation costs. So we first suppose that every plan is taken, drop those that do not pay, and look
again until all that remain do. We also look again once `spreading.py` has had a result gathered.
"""

import functools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxmpi._jax.operations.sharded import comparison, lowering
from jaxmpi._jax.operations.sharded.comparison import Decision, Limits
from jaxmpi._jax.operations.sharded.program import Program, place_of
from jaxmpi._jax.operations.sharded.propagation import Propagation
from jaxmpi._jax.operations.sharded.rule import Constraint, Mesh, Rule, Site, Ties
from jaxmpi._jax.operations.sharded.shardy import Pin
from jaxmpi._jax.operations.sharded.spreading import Spreading

Candidates = Mapping[int, Sequence[Rule]]  # By the places of their operations.


class Selection(NamedTuple):
    decisions: dict[int, tuple[Site, Decision]]  # Also those against a plan.
    pins: tuple[Pin, ...]
    stock: Propagation
    ours: Propagation

    @property
    def taken(self) -> dict[int, tuple[Site, Decision]]:
        return {place: each for place, each in self.decisions.items() if each[1].is_taken}

    def taken_at(self, place: int) -> tuple[Site, Decision] | None:
        found = self.decisions.get(place)
        return found if found and found[1].is_taken else None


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
        sites = {at: self._stock.site(at, mesh, roughly=True) for at in candidates}
        self._in_stock = {at: site for at, site in sites.items() if site}
        self._for_room: set[int] = set()  # The places of the constraints that only make room.
        self._gathered: set[int] = set()
        self._eligible = list(filter(self._is_eligible, self._in_stock))

    def select(self) -> Selection:
        in_shards = self._left_in_shards()
        while reached := self._reached_by(self._propagate(tuple(in_shards.items()), ())):
            self._eligible = sorted([*self._eligible, *reached])
            in_shards = self._left_in_shards()
        active = self._eligible
        decisions: dict[int, tuple[Site, Decision] | None] = {}
        while True:
            kept = tuple((each, in_shards[each]) for each in active if each in in_shards)
            pins = tuple(self._constraints(set(active), self._propagate(kept, ())))
            ours = self._propagate(kept, pins)
            held = {*dict(kept), *(each.place for each in pins)}
            decisions |= {place: self._decide(place, ours, place in held) for place in active}
            made = {place: each for place, each in decisions.items() if each}
            selection = Selection(made, pins, self._stock, ours)
            if 0 < len(selection.taken) < len(active):
                active = list(selection.taken)
            elif selection.taken and (gathered := self._results_to_gather(selection, dict(kept))):
                self._gathered |= gathered
                in_shards = {at: each for at, each in in_shards.items() if at not in gathered}
            else:
                return selection

    def _reached_by(self, ours: Propagation) -> set[int]:
        """The operations that only our shardings reach, such as the sort that makes indices.

        Each rank does those for itself, unless that would replicate a large array.
        """
        sites = {at: ours.site(at) for at in self._in_stock.keys() - self._eligible}
        sizes = {at: max(each.bytes for each in site.arrays) for at, site in sites.items() if site}
        return {at for at, size in sizes.items() if size > self._limits.whole_array_bytes}

    def _results_to_gather(self, selection: Selection, kept: Iterable[int]) -> set[int]:
        run_replicated = {
            at for at, rules in self._rules.items() if any(e.keeps_spec for e in rules)
        }
        facts = selection.ours, selection.taken, run_replicated, self._limits.whole_array_bytes
        left = {*kept, *(self._for_room - self._gathered)}
        return Spreading(self._program, self._stock, *facts).results_to_gather(left)

    def _is_eligible(self, place: int) -> bool:
        """What has nothing to do with any sharded array stays replicated."""
        arrays = self._in_stock[place].arrays
        return any(each.axes for each in arrays) or self._follows_collective(place)

    def _decide(self, place: int, ours: Propagation, is_held: bool) -> tuple[Site, Decision] | None:
        """`is_held` says that a tie or a pin decides how the operation's arrays are split."""
        site, stock = ours.site(place), self._in_stock[place]
        if not site or (site.mesh != stock.mesh and any(each.axes for each in stock.arrays)):
            return None
        # Where stock JAX has nothing sharded, this is reached by a collective before it or after.
        may_communicate = not any(e.axes for e in stock.arrays) or self._follows_collective(place)
        with lowering.tracing(site.mesh):
            plans = ((rule, plan) for rule in self._rules[place] for plan in rule.plans(site))
            usable = [(rule, plan) for rule, plan in plans if plan.body or is_held]
            decision = comparison.decide(usable, site, stock, may_communicate, self._limits)
        return decision and (site, decision)

    def _left_in_shards(self) -> dict[int, Ties]:
        """They are all on one mesh, as we cannot foresee how XLA splits what two meshes meet in."""
        found = {at: ties for at in self._eligible if (ties := self._ties(at)) is not None}
        sites = {at: self._in_stock[at] for at in found}
        meshes = {at: e.mesh for at, e in sites.items() if any(array.axes for array in e.arrays)}
        first = next(iter(meshes.values()), None)
        return {at: ties for at, ties in found.items() if meshes.get(at, first) == first}

    def _ties(self, place: int) -> Ties | None:
        """Gives None if the result is left as it is in stock JAX."""
        site, rules = self._in_stock[place], self._rules[place]
        keeps_spec = any(each.keeps_spec for each in rules)
        with lowering.tracing(site.mesh):
            if keeps_spec or any(each.ties_save_time(site) for each in rules):
                is_large = max(each.bytes for each in site.results) >= self._limits.sharded_bytes
            else:
                is_large = site.results[0].shard_bytes > self._limits.whole_array_bytes
            found = filter(None, (each.ties(site) for each in rules))
            return next(found, () if keeps_spec else None) if is_large else None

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
                wishes = rule.constraints(own, found.sharded_ends)
                constraints = [e for e in wishes if self._counts(e, places[e.site.operation])]
            for site, spec, operand, _, other in constraints:
                pinned = place_of(other or site.operation)
                if places[site.operation] in active and pinned is not None:
                    yield Pin(pinned, operand, mesh, spec)

    def _counts(self, constraint: Constraint, place: int) -> bool:
        if not constraint.is_for_room:
            return True
        is_large = constraint.site.results[0].shard_bytes > self._limits.whole_array_bytes
        self._for_room.add(place)
        return is_large and place not in self._gathered
