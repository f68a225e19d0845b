"""This rank's cores and their caches. Sets of cores are bit masks.

It reads a few files about one core. hwloc would be a further library, and reads those of all cores
on every rank.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

_CPUS = Path("/sys/devices/system/cpu")
_KIB = 1024
_USUAL_CORE_CACHE = 512 * _KIB
_USUAL_SHARED_CACHE = 2048 * _KIB


def allowed(pid: int = 0) -> int:
    return sum(1 << core for core in os.sched_getaffinity(pid))


def share(mine: int, everyones: Sequence[int]) -> float:
    """A launcher's binding, divided among the ranks that share it."""
    return mine.bit_count() / max(1, sum(1 for theirs in everyones if theirs & mine))


def fair_share(mine: int, everyones: Sequence[int]) -> int:
    """How many threads to start."""
    return max(1, int(share(mine, everyones)))


def _mask(path: Path) -> int:
    return int(path.read_text().replace(",", ""), 16)


def domains(mine: int, cpus: Path = _CPUS) -> list[int]:
    """The socket, NUMA domain and last-level cache that hold all these cores, or -1 for each.

    A domain is known by its first core.
    """
    core = cpus / f"cpu{_first(mine)}"
    found = []
    for pattern in ("topology/core_siblings", "node*/cpumap", "cache/index*/shared_cpu_map"):
        widest = 0
        for path in core.glob(pattern):
            with contextlib.suppress(OSError, ValueError):
                widest |= _mask(path)
        found.append(_first(widest) if mine & ~widest == 0 else -1)
    return found


def _first(cores: int) -> int:
    return (cores & -cores).bit_length() - 1


def caches(ranks_on_node: int) -> tuple[int, int]:
    """Bytes of a core's second-level cache, and one rank's part of the last level."""
    levels = {}
    core = min(os.sched_getaffinity(0))
    for folder in _CPUS.glob(f"cpu{core}/cache/index*"):
        with contextlib.suppress(OSError, ValueError):  # Virtual machines may leave these out.
            size = int((folder / "size").read_text().strip().removesuffix("K")) * _KIB
            users = _mask(folder / "shared_cpu_map").bit_count()
            levels[int((folder / "level").read_text())] = (size, users)
    core_cache = levels[2][0] if 2 in levels else _USUAL_CORE_CACHE
    if max(levels, default=0) < 3:
        return core_cache, max(core_cache, _USUAL_SHARED_CACHE)
    size, users = levels[max(levels)]
    ranks_on_cache = max(1, round(ranks_on_node * users / (os.cpu_count() or users)))
    return core_cache, max(core_cache, size // ranks_on_cache)
