"""The processes above this one, and their other children."""

import os
from collections.abc import Iterator
from typing import NamedTuple

_EXIT_STATUS = 49


class Ancestor(NamedTuple):
    pid: int
    name: str  # The kernel keeps 15 characters.

    def executable(self) -> str | None:
        try:
            return os.readlink(f"/proc/{self.pid}/exe")
        except OSError:
            return None


def _stat(pid: int) -> tuple[str, list[str]] | None:
    """A process's name, and the fields after it: its state, its parent, and so on."""
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            before, _, after = file.read().rpartition(")")
    except OSError:
        return None
    return before.partition("(")[2], after.split()


def ancestors() -> Iterator[Ancestor]:
    """The nearest first, as far as /proc shows them."""
    pid = os.getppid()
    while pid > 0 and (stat := _stat(pid)):
        name, fields = stat
        yield Ancestor(pid, name)
        pid = int(fields[1])


def children(parent: int) -> dict[int, int | None]:
    """By process id: the wait status of one that has ended unreaped, or None if it runs."""
    found = {}
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        if (stat := _stat(pid)) and (fields := stat[1])[1] == str(parent):
            found[pid] = int(fields[_EXIT_STATUS]) if fields[0] == "Z" else None
    return found


def is_stopped(pid: int) -> bool:
    return bool((stat := _stat(pid)) and stat[1][0] in "Tt")
