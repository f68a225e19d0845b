"""Applies the rules to a program, before XLA compiles it.

The replacements are plain StableHLO, so the compilation cache and all ranks see the same program.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from jaxlib.mlir import ir

from jaxmpi._jax.operations.sharded import (
    cumulative,
    dense,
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
    triangular,
)
from jaxmpi._jax.operations.sharded.propagation import Propagation
from jaxmpi._jax.operations.sharded.rule import Rule
from jaxmpi._jax.operations.sharded.stablehlo import kind_of
from jaxmpi._jax.private import mlir

_RULES = (
    *(cumulative.RULE, fft.RULE, index.GATHER, index.SCATTER, product.RULE, sort.RULE),
    *(*tall.RULES, top_k.RULE, triangular.RULE),
)
_Rules = Mapping[str, Rule]


def on_shards(module: Any, least_bytes: int, has_scalapack: Callable[[], bool]) -> Any:
    """Takes StableHLO, and gives a copy if there is anything to replace."""
    rules = {each.operation: each for each in (*_RULES, *dense.rules(has_scalapack, least_bytes))}
    if not propagation.meshes_of(module) or not _Search(module, rules, least_bytes).is_promising():
        return module
    with module.context, ir.Location.unknown():
        copy = mlir.copy_of(module)
        propagation.split_broadcasts(copy)
        found = _Search(copy, rules, least_bytes).with_own_functions("main")
        return copy if _edit(copy, found, rules, least_bytes) else module


def _edit(module: Any, found: list[Any], rules: _Rules, least_bytes: int) -> bool:
    broadcasts = [each for each in found if each.name == pairs.BROADCAST]
    covered = [(each, rules[kind_of(each)]) for each in found if kind_of(each) in rules]
    kept = [
        each
        for each, rule in covered
        if rule.keeps_layout and max(map(stablehlo.bytes_of, each.results)) >= least_bytes
    ]
    stock = ours = Propagation(module, found)
    if kept:
        ours = Propagation(module, found, kept)
    whole = [each for each, rule in covered if rule.shares_whole and each not in ours.splits]
    edits = pairs.gather_small_operands(broadcasts, ours), index.split_own_tables(ours)
    if is_edited := _split_rows(module, whole) | any(edits):
        ours = Propagation(module, [each for each, _ in covered], kept)
    for operation, split in ours.splits.items():
        rule = rules.get(kind_of(operation))
        if rule and (text := lowering.replacement(rule, operation, split)):
            stablehlo.replace_by_call(module, operation, text, split.mesh.name)
            is_edited = True
    if is_edited:
        propagation.fix_outputs(module, stock.outputs, ours.outputs)
        stablehlo.run_passes(module, "symbol-dce")
    return is_edited


def _split_rows(module: Any, operations: list[Any]) -> bool:
    """Of their first operands, and so of what makes those. Whether there were any."""
    meshes = [each for each in propagation.meshes_of(module).values() if each.axes]
    for operation in operations if meshes else ():
        axes = tuple(name for name, size in meshes[0].axes if size > 1)
        propagation.constrain_operand(operation, meshes[0], (axes, ()))
    return bool(operations and meshes)


class _Search:
    """For the large operations that a rule may cover, outside of `shard_map`."""

    def __init__(self, module: Any, rules: _Rules, least_bytes: int) -> None:
        self._symbols, self._least_bytes = ir.SymbolTable(module.operation), least_bytes
        self._body, self._rules = module.body, rules
        self._steps = functools.cache(self._steps_of)
        self._reached = functools.cache(self._reached_from)

    def is_promising(self) -> bool:
        reached = self._reached("main")
        return any(kind_of(each) in self._rules for each in reached) or pairs.are_among(reached)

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
            if kind in ("func.call", pairs.BROADCAST) or kind in self._rules:
                found.append(operation)
            is_manual = kind == "sdy.manual_computation"
            return ir.WalkResult.SKIP if is_manual else ir.WalkResult.ADVANCE

        self._symbols[name].operation.walk(visit, ir.WalkOrder.PRE_ORDER)
        return [each for each in found if each.name == "func.call" or self._is_large(each)]

    def _is_large(self, operation: Any) -> bool:
        rule = self._rules.get(kind_of(operation))
        sizes = list(map(stablehlo.bytes_of, (*operation.operands, *operation.results)))
        is_large = (
            min(sizes) > 0 and max(sizes) >= (rule.least_share if rule else 1) * self._least_bytes
        )
        return is_large and (rule.may_cover if rule else pairs.expands)(operation)
