"""This rank's cores and their caches. Sets of cores are bit masks."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

_KIB = 1024
_USUAL_CORE_CACHE = 512 * _KIB
_USUAL_SHARED_CACHE = 2048 * _KIB


def allowed() -> int:
    return sum(1 << core for core in os.sched_getaffinity(0))


def fair_share(mine: int, everyones: Sequence[int]) -> int:
    """How many threads to start: a launcher's binding, divided among the ranks that share it."""
    sharers = sum(1 for theirs in everyones if theirs & mine)
    return max(1, mine.bit_count() // max(1, sharers))


def caches(ranks_on_node: int) -> tuple[int, int]:
    """Bytes of a core's second-level cache, and one rank's part of the last level."""
    levels = {}
    core = min(os.sched_getaffinity(0))
    for folder in Path(f"/sys/devices/system/cpu/cpu{core}/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):  # Virtual machines may leave these out.
            size = int((folder / "size").read_text().strip().removesuffix("K")) * _KIB
            users = int((folder / "shared_cpu_map").read_text().replace(",", ""), 16).bit_count()
            levels[int((folder / "level").read_text())] = (size, users)
    core_cache = levels[2][0] if 2 in levels else _USUAL_CORE_CACHE
    if max(levels, default=0) < 3:
        return core_cache, max(core_cache, _USUAL_SHARED_CACHE)
    size, users = levels[max(levels)]
    ranks_on_cache = max(1, round(ranks_on_node * users / (os.cpu_count() or users)))
    return core_cache, max(core_cache, size // ranks_on_cache)
