"""The content of profile.json. docs/profiling.md describes its keys."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmpi._runtime.report import whole_arrays, words
from jaxmpi._runtime.report.profile.part import OTHERS, Part, Sums

Summary = dict[str, Any]

_MOST_COLLECTIVES = 200
_UNBALANCED = 0.1  # Of the others' time.
_TINY_BYTES, _MANY_CALLS, _MANY_A_SECOND = 4096, 1000, 500


def summarise(parts: Sequence[Part], absent: Sequence[int], *, is_complete: bool) -> Summary:
    delays, collectives = _delays(parts), _collectives(parts)
    is_folded = any(site.kind == OTHERS for part in parts for site, _ in part.sums())
    summary = {
        "version": 1,
        "complete": is_complete,
        "seconds": max(part.seconds for part in parts),
        "slowest_rank": max(delays, key=delays.__getitem__) if any(delays.values()) else None,
        "ranks": [_shares(part) | {"awaited_seconds": delays[part.rank]} for part in parts],
        "collectives": collectives[:_MOST_COLLECTIVES],
        "whole_arrays": _whole_arrays(parts),
        "dropped": {
            "calls_in_trace": sum(part.dropped for part in parts),
            "cheap_collectives": is_folded or len(collectives) > _MOST_COLLECTIVES,
            "ranks": list(absent),
        },
    }
    hints = [_unbalanced(summary), _tiny_calls(summary), _few_cores(parts)]
    return summary | {"hints": list(filter(None, hints))}


def title(collective: Mapping[str, Any]) -> str:
    program = words.one_line(collective["program"])
    return str(collective["kind"]) + f" of `{program}`" * bool(program)


def _devices(part: Part) -> int:
    return len({site.device for site, _ in part.sums()}) or 1


def _shares(part: Part) -> dict[str, Any]:
    total = Sums()
    for _, sums in part.sums():
        total = total.plus(sums)
    inside = (total.seconds - total.overlapped) / _devices(part)
    waiting = (total.waiting - total.overlapped_waiting) / _devices(part)
    whole = max(part.seconds, inside, 1e-9)  # Several threads may wait at once.
    return {
        "rank": part.rank,
        "seconds": part.seconds,
        "computing": 1 - inside / whole,
        "waiting": waiting / whole,
        "moving": max(0.0, inside - waiting) / whole,
        "peak_bytes": part.peak_bytes,
    }


def _whole_arrays(parts: Sequence[Part]) -> list[dict[str, Any]]:
    found = (whole_arrays.WholeArray(*each) for part in parts for each in part.whole_arrays)
    return [
        each._asdict() | {"description": str(each), "remedy": whole_arrays.REMEDIES[each.how]}
        for each in whole_arrays.largest_of(found)
    ]


def _delays(parts: Sequence[Part]) -> dict[int, float]:
    """For each rank: how much longer than it the other members of its groups waited, in all.

    Whom a device polls says nothing, as that is often a leader who waits too.
    """
    groups: dict[int, dict[tuple[int, int], float]] = collections.defaultdict(dict)
    for part in parts:
        for site, sums in part.sums():
            group, member = groups[site.group], (part.rank, site.device)
            group[member] = group.get(member, 0) + sums.waiting
    delays = {part.rank: 0.0 for part in parts}
    for group in groups.values():
        longer = 0.0
        for place, member in enumerate(sorted(group, key=group.__getitem__, reverse=True)):
            delays[member[0]] += longer - place * group[member]
            longer += group[member]
    return delays


def _collectives(parts: Sequence[Part]) -> list[dict[str, Any]]:
    """The costliest first. The figures are a device's, on average."""
    totals: dict[tuple[str, str], Sums] = collections.defaultdict(Sums)
    devices = collections.defaultdict(set)
    for part in parts:
        for site, sums in part.sums():
            key = site.program, site.kind
            totals[key] = totals[key].plus(sums)
            devices[key].add((part.rank, site.device))
    rows = []
    for (name, kind), total in totals.items():
        count, moving = len(devices[name, kind]), total.seconds - total.waiting
        program, details = words.split_program(name)
        row = {
            "program": program,
            "details": details,
            "kind": kind,
            "calls": round(total.calls / count),
            "bytes": round(total.bytes / count),
            "seconds": total.seconds / count,
            "waiting_seconds": total.waiting / count,
            "bytes_per_second": total.bytes / moving if moving > 0 else 0,
        }
        rows.append(row)
    return sorted(rows, key=lambda row: -row["seconds"])


def _unbalanced(summary: Summary) -> str | None:
    ranks, slowest = summary["ranks"], summary["slowest_rank"]
    if slowest is None or len(ranks) < 2:
        return None
    awaited = next(row["awaited_seconds"] for row in ranks if row["rank"] == slowest)
    lost = awaited / (len(ranks) - 1) / summary["seconds"]
    if lost < _UNBALANCED:
        return None
    where = max(summary["collectives"], key=lambda row: row["waiting_seconds"])
    return (
        f"The work is unbalanced: the others wait for rank {slowest}, above all in {title(where)}. "
        "See what that rank does before it, and whether its node is slower."
    )


def _tiny_calls(summary: Summary) -> str | None:
    tiny = [row for row in summary["collectives"] if row["bytes"] <= row["calls"] * _TINY_BYTES]
    calls = sum(row["calls"] for row in tiny)
    if calls < max(_MANY_CALLS, _MANY_A_SECOND * summary["seconds"]):
        return None
    most = max(tiny, key=lambda row: row["calls"])
    return (
        f"There are many tiny calls: {calls:,}, above all {title(most)}. Each makes the ranks "
        "meet, whatever its size. Stack small values into one array, or reduce them less often."
    )


def _few_cores(parts: Sequence[Part]) -> str | None:
    crowded = [part.rank for part in parts if part.cores < _devices(part)]
    if not crowded:
        return None
    return (
        f"There are too few cores: less than one for each device on {words.ranks(crowded)}. "
        "Start fewer ranks or devices on a node, or give each rank more cores."
    )
