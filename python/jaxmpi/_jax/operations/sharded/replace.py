"""Applies the rules to a program, before XLA compiles it.

The replacements are plain StableHLO, so the compilation cache and all ranks see the same program.
"""

import functools
from typing import Any

from jaxlib.mlir import ir

from jaxmpi._jax import internals
from jaxmpi._jax.operations.sharded import (
    cumulative,
    fft,
    index,
    lowering,
    pairs,
    product,
    propagation,
    sort,
    stablehlo,
    tall,
    top_k,
)
from jaxmpi._jax.operations.sharded.propagation import Propagation
from jaxmpi._jax.operations.sharded.stablehlo import kind_of

_FAMILIES = (cumulative.RULE, fft.RULE, index.GATHER, index.SCATTER, sort.RULE, top_k.RULE)
_RULES = {rule.operation: rule for rule in (*_FAMILIES, product.RULE, *tall.RULES)}


def on_shards(module: Any, least_bytes: int) -> Any:
    """Takes StableHLO, and gives a copy if there is anything to replace."""
    if not propagation.meshes_of(module) or not _Search(module, least_bytes).is_promising():
        return module
    with module.context, ir.Location.unknown():
        copy = internals.copy_of(module)
        propagation.split_broadcasts(copy)
        found = _Search(copy, least_bytes).with_own_functions("main")
        return copy if _edit(copy, found, least_bytes) else module


def _edit(module: Any, found: list[Any], least_bytes: int) -> bool:
    broadcasts = [each for each in found if each.name == pairs.BROADCAST]
    operations = [each for each in found if kind_of(each) in _RULES]
    kept = [each for each in operations if _keeps_layout(each, least_bytes)]
    stock = ours = Propagation(module, found)
    if kept:
        ours = Propagation(module, found, kept)
    if is_edited := pairs.gather_small_operands(broadcasts, ours) | index.split_own_tables(ours):
        ours = Propagation(module, operations, kept)
    for operation, split in ours.splits.items():
        rule = _RULES.get(kind_of(operation))
        if rule and (text := lowering.replacement(rule, operation, split)):
            stablehlo.replace_by_call(module, operation, text, split.mesh.name)
            is_edited = True
    if is_edited:
        propagation.fix_outputs(module, stock.outputs, ours.outputs)
        stablehlo.run_passes(module, "symbol-dce")
    return is_edited


def _keeps_layout(operation: Any, least_bytes: int) -> bool:
    is_large = max(map(stablehlo.bytes_of, operation.results)) >= least_bytes
    return is_large and _RULES[kind_of(operation)].keeps_layout


class _Search:
    """For the large operations that a rule may cover, outside of `shard_map`."""

    def __init__(self, module: Any, least_bytes: int) -> None:
        self._symbols, self._least_bytes = ir.SymbolTable(module.operation), least_bytes
        self._body = module.body
        self._steps = functools.cache(self._steps_of)
        self._reached = functools.cache(self._reached_from)

    def is_promising(self) -> bool:
        reached = self._reached("main")
        return any(kind_of(each) in _RULES for each in reached) or pairs.are_among(reached)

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

    def _reached_from(self, name: str) -> list[Any]:
        found = []
        for step in self._steps(name):
            is_call = step.name == "func.call"
            found += self._reached(step.attributes["callee"].value) if is_call else [step]
        return list(dict.fromkeys(found))

    def _steps_of(self, name: str) -> list[Any]:
        found = []

        def visit(operation: Any) -> Any:
            kind = kind_of(operation)
            if kind == "func.call" or self._is_large(operation, kind):
                found.append(operation)
            is_manual = kind == "sdy.manual_computation"
            return ir.WalkResult.SKIP if is_manual else ir.WalkResult.ADVANCE

        self._symbols[name].operation.walk(visit, ir.WalkOrder.PRE_ORDER)
        return found

    def _is_large(self, operation: Any, kind: str) -> bool:
        may_cover = (
            _RULES[kind].may_cover if kind in _RULES else kind == pairs.BROADCAST and pairs.expands
        )
        if not (may_cover and may_cover(operation)):
            return False
        sizes = list(map(stablehlo.bytes_of, (*operation.operands, *operation.results)))
        share = _RULES[kind].least_share if kind in _RULES else 1
        return min(sizes) > 0 and max(sizes) >= share * self._least_bytes
