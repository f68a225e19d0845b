"""The processes above this one."""

import os
from collections.abc import Iterator
from typing import NamedTuple


class Ancestor(NamedTuple):
    pid: int
    name: str  # The kernel keeps 15 characters.

    def executable(self) -> str | None:
        try:
            return os.readlink(f"/proc/{self.pid}/exe")
        except OSError:
            return None


def ancestors() -> Iterator[Ancestor]:
    """The nearest first, as far as /proc shows them."""
    pid = os.getppid()
    while pid > 0:
        try:
            with open(f"/proc/{pid}/stat", errors="replace") as file:
                before, _, after = file.read().rpartition(")")
        except OSError:
            return
        yield Ancestor(pid, before.partition("(")[2])
        pid = int(after.split()[1])
