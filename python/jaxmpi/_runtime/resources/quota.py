"""The CPU time that control groups allow this process, which its affinity mask does not show."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def limits(membership: Path = _MEMBERSHIP, groups: Path = _GROUPS) -> dict[str, float]:
    """How many cores' worth each limited group has, by a key that all its members share."""
    found = {}
    for folder in _folders(membership, groups):
        for files in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):  # Versions 2, 1.
            with contextlib.suppress(OSError, ValueError):  # "max" is no limit, and so is -1.
                text = " ".join((folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    found[str(folder.stat().st_ino)] = quota / period  # Paths vary by container.
    return found


def _folders(membership: Path, groups: Path) -> Iterator[Path]:
    """Its own groups and all above. A container may have its own group mounted as the top."""
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                top = groups / "cpu" if controllers else groups
                yield from (top / each for each in (own, *own.parents))


def fair_share(
    threads: int, mine: Mapping[str, float], everyones: Sequence[Mapping[str, float]]
) -> int:
    """No more `threads` than this rank's part of each limit."""
    parts = (cores / sum(key in theirs for theirs in everyones) for key, cores in mine.items())
    return max(1, int(min([threads, *parts])))
