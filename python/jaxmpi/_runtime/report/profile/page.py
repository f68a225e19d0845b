"""A profile as one page of text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxmpi._runtime.report import words
from jaxmpi._runtime.report.profile.summary import Summary, title

_MOST_RANKS, _MOST_COLLECTIVES = 16, 8
_COLUMNS = ("computing", "waiting", "moving", "peak_bytes")


def render(summary: Summary, folder: Path) -> str:
    count = len({*(row["rank"] for row in summary["ranks"]), *summary["dropped"]["ranks"]})
    until = "" if summary["complete"] else ", until the job failed"
    lines = [
        f"profile of {count} rank{'s' * (count > 1)} over {summary['seconds']:.2f} s{until}",
        "",
        *_ranks(summary),
        "",
        *_collectives(summary["collectives"]),
        "",
        *_whole(summary["whole_arrays"]),
        *(f"Hint: {hint}" for hint in summary["hints"]),
        *_dropped(summary["dropped"]),
        f"Files: profile.json and trace.json in {words.one_line(str(folder))}",
    ]
    return "\n".join(lines)


def _ranks(summary: Summary) -> Iterator[str]:
    ranks, slowest = summary["ranks"], summary["slowest_rank"]
    rows = [(str(row["rank"]), row) for row in ranks]
    if len(ranks) > _MOST_RANKS:
        columns = {name: sorted(row[name] for row in ranks) for name in _COLUMNS}
        places = {"least": 0, "median": len(ranks) // 2, "most": -1}
        rows = [
            *((name, {s: columns[s][at] for s in _COLUMNS}) for name, at in places.items()),
            *((label, row) for label, row in rows if row["rank"] == slowest),
        ]
    yield "    rank  computing  waiting  moving data  peak memory"
    for label, row in rows:
        shares = f"{row['computing']:9.1%}  {row['waiting']:7.1%}  {row['moving']:11.1%}"
        yield f"{label:>8}  {shares}  {words.size(row['peak_bytes']):>11}"
    if slowest is not None:
        yield f"Slowest: rank {slowest}, for which the others waited most."


def _collectives(rows: list[dict[str, Any]]) -> Iterator[str]:
    if not rows:
        yield "No collective ran."
        return
    yield " seconds  waiting      calls      bytes    bandwidth  collective"
    for row in rows[:_MOST_COLLECTIVES]:
        details = f" ({words.one_line(row['details'])})" * bool(row["details"])
        yield (
            f"{row['seconds']:8.3f} {row['waiting_seconds']:8.3f} {row['calls']:10,} "
            f"{words.size(row['bytes']):>10} {words.size(row['bytes_per_second']):>10}/s  "
            f"{title(row)}{details}"
        )
    if rows[_MOST_COLLECTIVES:]:
        yield f"and {len(rows) - _MOST_COLLECTIVES} more in profile.json"


def _whole(rows: list[dict[str, Any]]) -> Iterator[str]:
    if rows:
        yield "Whole on every device:"
        yield from (f"{words.size(row['bytes']):>12}  {row['description']}" for row in rows)
        yield from {f"If {row['how']}: {row['remedy']}": None for row in rows}
        yield ""


def _dropped(dropped: dict[str, Any]) -> Iterator[str]:
    if calls := dropped["calls_in_trace"]:
        yield (
            f"Dropped from the trace: {calls:,} calls between each rank's first and latest ones. "
            "The figures above count them."
        )
    if dropped["cheap_collectives"]:
        yield "Dropped: the names of the cheapest collectives. The ranks' shares count them."
    if dropped["ranks"]:
        yield f"Dropped: the latest calls of {words.ranks(dropped['ranks'])}, as no answer came."
