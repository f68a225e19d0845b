"""Plans the permutes that bring each device a run of rows.

In one permute, or round, a device sends at most one message and receives at most one. A shift by a
few rows takes one round, however many devices there are.
"""

import collections
import functools
from typing import NamedTuple

import numpy as np

_MOST_PERMUTES = 3  # More take longer than one ragged all-to-all.


class Message(NamedTuple):
    sender: int
    receiver: int
    low: int  # Its first row.
    high: int  # The row after its last.


@functools.lru_cache(256)
def rounds(have: tuple[int, ...], want: tuple[int, ...]) -> list[list[Message]] | None:
    """Device i has, or wants, the rows from entry i up to entry i + 1. None if too many are due."""
    edges = np.union1d(have, want)
    edges = edges[(edges >= max(have[0], want[0])) & (edges <= min(have[-1], want[-1]))]
    owners = (np.searchsorted(each, edges[:-1], "right") - 1 for each in (have, want))
    messages = map(Message._make, np.stack([*owners, edges[:-1], edges[1:]], 1).tolist())
    found: list[list[Message]] = [[] for _ in range(_MOST_PERMUTES)]
    sending: dict[int, set[int]] = collections.defaultdict(set)
    receiving: dict[int, set[int]] = collections.defaultdict(set)
    for each in sorted(messages, key=lambda each: each.low - each.high):  # The longest first.
        if each.sender != each.receiver:
            free = set(range(_MOST_PERMUTES)) - sending[each.sender] - receiving[each.receiver]
            if not free:
                return None
            found[turn := min(free)].append(each)
            sending[each.sender].add(turn)
            receiving[each.receiver].add(turn)
    return list(filter(None, found))
