"""A profile's timeline, in Chrome's trace format."""

import functools
import json
from collections.abc import Iterator, Sequence

from jaxmpi._runtime.report import words
from jaxmpi._runtime.report.profile.part import Part, Site

_LONGEST_NAME = 120
_LEAST_WAIT_SHOWN = 2e-6


def render(parts: Sequence[Part]) -> str:
    events = ",\n".join(event for part in parts for event in _events(part))
    return f'{{"displayTimeUnit":"ms","traceEvents":[\n{events}\n]}}\n'


def _note(kind: str, rank: int, track: int, **arguments: object) -> str:
    return json.dumps({"ph": "M", "name": kind, "pid": rank, "tid": track, "args": arguments})


def _span(name: str, rank: int, track: int, start: float, seconds: float, more: str = "") -> str:
    """`name` is JSON already: the encoder would take ten times as long for each event."""
    times = f'"ts":{start * 1e6:.3f},"dur":{seconds * 1e6:.3f}'
    return f'{{"ph":"X","name":{name},"pid":{rank},"tid":{track},{times}{more}}}'


@functools.lru_cache(maxsize=4096)
def _name(site: Site) -> str:
    program, _ = words.split_program(site.program)
    return json.dumps(site.kind + f" of {program[:_LONGEST_NAME]}" * bool(program))


def _events(part: Part) -> Iterator[str]:
    rank = part.rank
    yield _note("process_name", rank, 0, name=f"rank {rank}")
    yield _note("process_sort_index", rank, 0, sort_index=rank)
    yield _note("thread_name", rank, 0, name="script")
    yield _span('"script"', rank, 0, 0, part.seconds)
    # Spans of one track must not overlap, but those of a device's threads may.
    busy_until: dict[int, dict[int, float]] = {}
    for event in part.events():
        start, device = max(0.0, event.start), event.site.device
        own = busy_until.setdefault(device, {})
        track = next((track for track, end in own.items() if end <= start), 0)
        if not track:
            track = 1 + sum(map(len, busy_until.values()))
            yield _note("thread_name", rank, track, name=f"device {device}")
        own[track] = start + event.seconds
        size = f',"args":{{"bytes":{event.bytes}}}'
        yield _span(_name(event.site), rank, track, start, event.seconds, size)
        if event.waiting >= _LEAST_WAIT_SHOWN:
            yield _span('"waiting"', rank, track, start, min(event.waiting, event.seconds))
