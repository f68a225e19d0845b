"""The pass. XLA runs it last, when it has partitioned a program and put its steps in order."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from jaxmpi._jax.compiler.hlo import proto
from jaxmpi._jax.compiler.hlo.graph import COLLECTIVES, Module
from jaxmpi._jax.compiler.hlo.groups import Grouping, Groupings
from jaxmpi._jax.compiler.hlo_rewrites import (
    all_to_all,
    bfloat16,
    calls,
    copies,
    donations,
    independent_loops,
    overlap,
    schedule,
    slices,
)
from jaxmpi._jax.compiler.identity import replicated, summary
from jaxmpi._jax.compiler.identity.digest import digest
from jaxmpi._runtime.report.whole_arrays import WholeArray
from jaxmpi._version import SOURCE_DIGEST

# The frontend attribute in which a program brings its options, and its first call keeps the notes.
MARK = "jaxmpi"


class Options(NamedTuple):
    """They are part of the program, and so of its key in JAX's compilation cache."""

    devices: int
    digest_of_devices: int
    scatters_sums: bool
    overlap_bytes: int | None
    orders_depth_first: bool = False
    narrows_bfloat16: bool = True
    # So a program that another source's rewrites have edited is never taken from the cache.
    version: int = int(SOURCE_DIGEST, 16)


class Notes(NamedTuple):
    """What loading a rewritten program needs. Stored executables hold them."""

    key: int
    groupings: Sequence[Grouping]
    summary: summary.Summary
    replicated: Sequence[WholeArray]


class Rewritten(NamedTuple):
    serialized: bytes | None  # None for no change.
    protects_donations: bool = False


def rewrite(serialized: bytes, *, keeps_donations: bool) -> Rewritten:
    """Takes an HloModuleProto that has our mark."""
    module = Module(serialized)
    mark = proto.attribute(module.message, MARK) or ""
    options = Options(*map(json.loads, mark.split()))
    collectives = [each for each in module.steps if each.opcode in COLLECTIVES]
    if not collectives or not all(map(calls.can_make, collectives)):
        return Rewritten(None)
    independent_loops.drop_all_reduces(module)
    if collectives := [each for each in collectives if each.opcode in COLLECTIVES]:
        if options.narrows_bfloat16:
            for collective in bfloat16.narrow(collectives):
                copies.drop_around(collective)
        key = int.from_bytes(hashlib.sha256(serialized).digest()[:8])
        _replace_collectives(module, options, key)
    if protects := module.donates and not keeps_donations:
        donations.protect(module)
    return Rewritten(module.serialize(), protects)


def mark_of(options: Options) -> str:
    return " ".join(map(json.dumps, options))


def _replace_collectives(module: Module, options: Options, key: int) -> None:
    groupings = Groupings(options.devices)
    arrays = summary.arrays_of(module, groupings)
    scattered = slices.scattered(module, groupings) if options.scatters_sums else []
    overlapped = overlap.plan(module, options.overlap_bytes)
    if options.orders_depth_first:
        schedule.reorder(module, {*overlapped.early, *overlapped.waits})
    order = {each.instruction: place for place, each in enumerate(arrays)}
    early = [(order[each], at) for after in overlapped.early.values() for each, at in after]
    summarized = summary.summarize(arrays)._replace(
        scattered=digest(sorted((order[each], at) for each, at in scattered)) if scattered else 0,
        early=digest(early) if early else 0,
    )
    in_place = {
        each.instruction
        for each in arrays
        if all_to_all.can_work_in_place(each.instruction, len(each.grouping.groups[0]))
    }
    in_place -= {each.collective for waits in overlapped.waits.values() for each in waits}
    plan = calls.Plan(groupings, summary.places_of(arrays), set(scattered), overlapped, in_place)
    found = replicated.among(arrays, options.devices)
    begin = calls.replace_collectives(module, plan, key)
    notes = json.dumps(Notes(key, groupings.all, summarized, found))
    begin.message.attributes.entries.add(key=MARK, value=notes)


def notes_of(module: Module) -> Notes | None:
    """Gives None unless it was rewritten."""
    for instruction in module.entry.message.instructions:
        if instruction.target == calls.BEGIN:
            key, groupings, summarized, found = json.loads(proto.attribute(instruction, MARK) or "")
            return Notes(
                key,
                [Grouping(*each) for each in groupings],
                summary.Summary(*summarized),
                [WholeArray(*each) for each in found],
            )
    return None
