"""One rank's part of a profile, as it travels to process 0."""

import base64
import dataclasses
import operator
import resource
import struct
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxmpi import _native
from jaxmpi._runtime.report import whole_arrays

OTHERS = "other collectives"
_EVENT = struct.Struct("3d2Q")  # Recorder::Event
# For the whole job, so that process 0 is not swamped.
_MOST_EVENTS, _MOST_SITES = 100_000, 200_000


class Site(NamedTuple):
    program: str
    kind: str
    group: int
    device: int


class Sums(NamedTuple):
    calls: int = 0
    bytes: int = 0
    seconds: float = 0
    waiting: float = 0
    overlapped: float = 0
    overlapped_waiting: float = 0

    def plus(self, other: "Sums") -> "Sums":
        return Sums._make(map(operator.add, self, other))


class Event(NamedTuple):
    start: float  # Since the profile began.
    seconds: float
    waiting: float
    bytes: int
    site: Site


def most_events(ranks: int) -> int:
    return max(4, _MOST_EVENTS // max(4, ranks))


@dataclasses.dataclass
class Part:
    """It holds only what JSON does."""

    rank: int
    cores: float
    origin: float  # When the profile began, on this rank's clock.
    seconds: float
    rows: list[Any]
    row_of_site: list[int]
    packed_events: str
    dropped: int
    peak_bytes: int
    whole_arrays: list[Any]

    def sums(self) -> list[tuple[Site, Sums]]:
        return [(Site(*site), Sums(*sums)) for site, sums in self.rows]

    def events(self) -> Iterator[Event]:
        sites = [site for site, _ in self.sums()]
        unpacked = _EVENT.iter_unpack(base64.b64decode(self.packed_events))
        for start, seconds, waiting, size, place in sorted(unpacked):
            yield Event(start - self.origin, seconds, waiting, size, sites[self.row_of_site[place]])


def take(
    job: _native.Job, *, rank: int, ranks: int, cores: float, origin: float, end: float
) -> Part:
    recorded, events, dropped = job.records()
    sites = [(Site(*site), Sums._make(sums)) for site, *sums in recorded]
    for site, since in job.sleepers():  # The calls that a stuck job is in.
        waited = time.monotonic() - since
        events += _EVENT.pack(since, waited, waited, 0, len(sites))
        sites.append((Site(*site), Sums(seconds=waited, waiting=waited)))

    by_cost = sorted(sites, key=lambda row: -row[1].seconds)
    named = {site for site, _ in by_cost[: max(8, _MOST_SITES // ranks)]}
    labels = [
        site if site in named else site._replace(program="", kind=OTHERS) for site, _ in sites
    ]
    rows: dict[Site, Sums] = {}
    for label, (_, sums) in zip(labels, sites, strict=True):
        rows[label] = rows.get(label, Sums()).plus(sums)
    places = {label: place for place, label in enumerate(rows)}
    packed = base64.b64encode(events).decode()
    row_of_site = [places[label] for label in labels]
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, whole_arrays.noted()
    timings = list(rows.items()), row_of_site, packed, dropped
    return Part(rank, cores, origin, end - origin, *timings, *memory)
