"""A rank's one Python thread. It gives the monitor the answers that only Python knows.

xla_overlay/monitor/status_service.h carries the questions, and names their topics.
"""

import _thread
import math
import os
import select
import socket
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

from jaxmpi import _native


class StatusService:
    def __init__(self, native: _native.StatusService) -> None:
        self._native = native
        # By topic. A fact needs no other rank. A task may `collect`.
        self.facts: dict[str, Callable[[], str]] = {}
        self.tasks: dict[str, Callable[[], str]] = {}
        self._routine: Callable[[], float] = lambda: math.inf
        self._due = math.inf

    def start(self, listener: socket.socket, title: str) -> None:
        self._listener = listener  # The native service has only its descriptor.
        self._native.start(listener.fileno(), title)
        _thread.start_new_thread(self._serve, ())  # The script does not see such a thread.

    def repeat(self, routine: Callable[[], float], first_seconds: float) -> None:
        """The routine may `collect`, and returns the seconds until it is due again."""
        self._routine, self._due = routine, time.monotonic() + first_seconds
        os.eventfd_write(self._native.bell(), 1)

    def collect(
        self, topic: str, process: int | None = None, seconds: float | None = None
    ) -> dict[int, str]:
        """Asks that process, or all. Gives each rank's answer, which is empty if it gave none."""
        pending = self._native.collect(topic, process, seconds)
        while (answers := pending.take()) is None:
            self._answer(self.facts)  # Or two ranks that ask at once would both be silent.
            self._await_bell(time.monotonic() + 0.01)
        return read_answers(answers)

    def _answer(self, sources: Mapping[str, Callable[[], str]]) -> None:
        for topic in self._native.questions():
            if topic in sources:
                self._native.answer(topic, sources[topic]())

    def _await_bell(self, deadline: float) -> None:
        bell, left = select.poll(), max(0.0, deadline - time.monotonic())
        bell.register(self._native.bell(), select.POLLIN)
        if bell.poll(None if left == math.inf else left * 1000):
            os.eventfd_read(self._native.bell())

    def _serve(self) -> NoReturn:
        while True:
            self._await_bell(self._due)
            self._answer(self.facts | self.tasks)
            if time.monotonic() >= self._due:
                self._due = self._routine() + time.monotonic()


def read_answers(raw: bytes) -> dict[int, str]:
    records = (each.partition(" ") for each in raw.decode(errors="replace").split("\0")[:-1])
    return {int(rank): answer for rank, _, answer in records}
