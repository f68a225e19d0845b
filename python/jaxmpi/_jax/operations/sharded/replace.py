"""Applies the rules to a program, before XLA compiles it.

The replacements are plain StableHLO, so the compilation cache and all ranks see the same program.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType
from jaxlib.mlir import ir

from jaxmpi._jax import internals
from jaxmpi._jax.operations.sharded import (
    cumulative,
    fft,
    index,
    pairs,
    propagation,
    shards,
    sort,
    stablehlo,
    top_k,
)
from jaxmpi._jax.operations.sharded.propagation import Propagation, Split
from jaxmpi._jax.operations.sharded.rule import Site

_FAMILIES = (cumulative.RULE, fft.RULE, index.GATHER, index.SCATTER, sort.RULE, top_k.RULE)
_RULES = {rule.operation: rule for rule in _FAMILIES}


def on_shards(module: Any, least_bytes: int) -> Any:
    """Takes StableHLO, and gives a copy if there is anything to replace."""
    if not propagation.meshes_of(module) or not _Search(module, least_bytes).is_promising():
        return module
    with module.context, ir.Location.unknown():
        copy = internals.copy_of(module)
        found = _Search(copy, least_bytes).with_own_functions("main")
        return copy if _edit(copy, found) else module


def _edit(module: Any, found: list[Any]) -> bool:
    broadcasts = [each for each in found if each.name == pairs.BROADCAST]
    operations = [each for each in found if each.name in _RULES]
    kept = [each for each in operations if _RULES[each.name].keeps_layout]
    stock = ours = Propagation(module, found)
    if kept:
        ours = Propagation(module, found, kept)
    if is_edited := pairs.gather_small_operands(broadcasts, ours):
        ours = Propagation(module, operations, kept)
    for operation in filter(ours.splits.__contains__, operations):
        split = ours.splits[operation]
        if text := _replacement(_Case(operation, split)):
            stablehlo.replace_by_call(module, operation, text, split.mesh.name)
            is_edited = True
    if is_edited:
        propagation.fix_outputs(module, stock.outputs, ours.outputs)
        stablehlo.run_passes(module, "symbol-dce")
    return is_edited


class _Search:
    """For the large operations that a rule may cover, outside of `shard_map`."""

    def __init__(self, module: Any, least_bytes: int) -> None:
        self._symbols, self._least_bytes = ir.SymbolTable(module.operation), least_bytes
        self._body = module.body
        self._steps = functools.cache(self._steps_of)
        self._reached = functools.cache(self._reached_from)

    def is_promising(self) -> bool:
        reached = self._reached("main")
        return any(each.name in _RULES for each in reached) or pairs.are_among(reached)

    def with_own_functions(self, name: str) -> list[Any]:
        """Gives each call a copy of its function, as each may bring other layouts."""
        found = []
        for step in self._steps(name):
            if step.name != "func.call":
                found.append(step)
            elif self._reached(callee := step.attributes["callee"].value):
                copy = self._symbols[callee].operation.clone(ip=ir.InsertionPoint(self._body))
                own = ir.StringAttr(self._symbols.insert(copy)).value
                step.attributes["callee"] = ir.FlatSymbolRefAttr.get(own)
                found += self.with_own_functions(own)
        return found

    def _reached_from(self, name: str) -> set[Any]:
        steps = self._steps(name)
        callees = [each.attributes["callee"].value for each in steps if each.name == "func.call"]
        return {each for each in steps if each.name != "func.call"}.union(
            *map(self._reached, callees)
        )

    def _steps_of(self, name: str) -> list[Any]:
        found = []

        def visit(operation: Any) -> Any:
            kind = operation.name
            if kind == "func.call" or self._is_large(operation, kind):
                found.append(operation)
            is_manual = kind == "sdy.manual_computation"
            return ir.WalkResult.SKIP if is_manual else ir.WalkResult.ADVANCE

        self._symbols[name].operation.walk(visit, ir.WalkOrder.PRE_ORDER)
        return found

    def _is_large(self, operation: Any, kind: str) -> bool:
        if kind not in _RULES and not (kind == pairs.BROADCAST and pairs.expands(operation)):
            return False
        sizes = list(map(stablehlo.bytes_of, (*operation.operands, *operation.results)))
        share = _RULES[kind].least_share if kind in _RULES else 1
        return min(sizes) > 0 and max(sizes) >= share * self._least_bytes


class _Case:
    """Equal to another that gets the same replacement."""

    def __init__(self, operation: Any, split: Split) -> None:
        self.operation, self.split = operation, split
        self._key = stablehlo.signature_of(operation), stablehlo.steps_in(operation), split

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Case) and self._key == other._key


class _Declined(Exception):
    pass


@functools.lru_cache(256)
def _replacement(case: _Case) -> str | None:
    mesh, operands, results = case.split
    site = Site(case.operation, operands, results)

    def replaced(*arrays: jax.Array) -> list[jax.Array]:
        # The constraints keep a rule's own layouts from spreading through the program.
        given = map(shards.constrain, arrays, [each.layout for each in operands])
        if (made := _RULES[case.operation.name].replace(site, *given)) is None:
            raise _Declined
        return list(map(shards.constrain, jax.tree.leaves(made), [each.layout for each in results]))

    try:
        with _tracing(mesh):
            return str(stablehlo.lower(replaced, operands))
    except _Declined:
        return None


@contextlib.contextmanager
def _tracing(mesh: propagation.Mesh) -> Iterator[None]:
    """Whatever the script has set."""
    names, sizes = zip(*mesh.axes, strict=True)
    with (
        jax.sharding.use_abstract_mesh(AbstractMesh(sizes, names, (AxisType.Auto,) * len(names))),
        jax.disable_jit(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        internals.using_x64(True),
    ):
        yield
