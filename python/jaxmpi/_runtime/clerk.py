"""Puts a question to all ranks, whatever their scripts are doing.

On its own node a rank asks at the others' desks. To each other node it sends one letter, and a
delegate there asks for it. The first two ranks of a node are delegates, as one may be stopped.
"""

import _thread
import collections
import contextlib
import functools
import itertools
import json
import math
import os
import select
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from jaxmpi import _native
from jaxmpi._runtime import desk

_DELEGATES = 2
_DESK_SECONDS = 0.7
_LETTER_SECONDS = 0.45  # There and back.
_SHORT_TURN = 1e-4


class Clerk:
    """`nodes` has each process's node, and `desks` the names of those on this one."""

    def __init__(
        self,
        job: _native.Job,
        process: int,
        nodes: Sequence[int],
        desks: Mapping[int, str],
        *,
        may_use_mpi: bool,
    ) -> None:
        self._process, self._nodes, self._desks = process, nodes, desks
        self._errands, self._courier = job.errands(), job.courier()
        self._has_courier = may_use_mpi and len(desks) < len(nodes)
        # Answered at once. No answer may wait for another rank.
        self.facts: dict[str, Callable[[], object]] = {}
        # Done in the clerk's thread, for a rank, a command or the native code. They may `collect`.
        self.tasks: dict[str, Callable[[], str]] = {}
        # Done there from time to time. It returns the seconds until it is due again.
        self._routine: Callable[[], float] = lambda: math.inf
        self._due = math.inf
        self._callers: collections.deque[tuple[str, socket.socket]] = collections.deque()
        self._heard: dict[int, dict[int, Any]] = {}  # By the number of a roll call under way.
        self._numbers = itertools.count()

    def start(self) -> None:
        desk.open_at(self._desks[self._process], self._attend)
        _thread.start_new_thread(self._work, ())

    def resume(self) -> None:
        """A farewell closes the way to other nodes, as MPI may be about to end."""
        self._errands.offer(set(self.tasks))
        if self._has_courier:
            self._courier.open(keeps_watch=self._process in sorted(self._desks)[:_DELEGATES])

    def repeat(self, routine: Callable[[], float], first_seconds: float) -> None:
        self._routine, self._due = routine, time.monotonic() + first_seconds
        os.eventfd_write(self._errands.bell(), 1)

    def collect(
        self, question: str, processes: Iterable[int], seconds: float = _DESK_SECONDS
    ) -> dict[int, Any]:
        """The answers of those that give one. `seconds` is for an answer on its own node."""
        number, wanted = next(self._numbers), collections.defaultdict(list)
        for process in processes:
            wanted[self._nodes[process]].append(process)
        local = wanted.pop(self._nodes[self._process], [])
        heard = self._heard[number] = {}
        answers = {}
        for turn in range(_DELEGATES):
            deadline = time.monotonic() + seconds + _LETTER_SECONDS
            silent = wanted.keys() - heard.keys() if self._has_courier else set()
            for node in silent:
                for delegate in self._members[node][turn : turn + 1]:
                    letter = {"number": number, "ask": [question, wanted[node], seconds]}
                    self._courier.post(delegate, json.dumps(letter))
            if turn == 0:
                answers = self._ask_on_node(question, local, seconds)
            while silent - heard.keys() and self._await_bell(deadline):
                self._read_letters()
        return answers | dict(itertools.chain(*self._heard.pop(number).values()))

    @functools.cached_property
    def _members(self) -> dict[int, list[int]]:
        members = collections.defaultdict(list)
        for process, node in enumerate(self._nodes):
            members[node].append(process)
        return members

    def _ask_on_node(self, question: str, processes: list[int], seconds: float) -> dict[int, Any]:
        others = {self._desks[each]: each for each in processes if each != self._process}
        with _short_turns():
            answers = {others[at]: said for at, said in desk.ask(others, question, seconds).items()}
        if self._process in processes and (answer := (self.facts | self.tasks).get(question)):
            answers[self._process] = answer()
        return answers

    def _attend(self, question: str, connection: socket.socket) -> None:
        if question in self.tasks:
            self._callers.append((question, connection))
            os.eventfd_write(self._errands.bell(), 1)
        elif question in self.facts:
            desk.reply(connection, self.facts[question]())
        else:
            connection.close()

    def _await_bell(self, deadline: float) -> bool:
        bell, left = select.poll(), max(0.0, deadline - time.monotonic())
        bell.register(self._errands.bell(), select.POLLIN)
        return bool(bell.poll(None if left == math.inf else left * 1000)) and bool(
            os.eventfd_read(self._errands.bell())
        )

    def _read_letters(self) -> None:
        """Also during its own roll call, or two ranks that ask at once would both be silent."""
        for sender, text in self._courier.take():
            letter = json.loads(text)
            if "ask" in letter:
                answers = list(self._ask_on_node(*letter["ask"]).items())
                self._courier.post(
                    sender, json.dumps({"number": letter["number"], "answers": answers})
                )
            elif letter["number"] in self._heard:
                self._heard[letter["number"]][self._nodes[sender]] = letter["answers"]

    def _work(self) -> NoReturn:
        while True:
            self._read_letters()
            # A roll call takes the rings of the bell, so look again after each.
            if errands := self._errands.take():
                for errand in errands:
                    self._errands.answer(errand, self.tasks[errand]())
            elif self._callers:
                question, connection = self._callers.popleft()
                desk.reply(connection, self.tasks[question]())
            elif time.monotonic() >= self._due:
                self._due = self._routine() + time.monotonic()
            else:
                self._await_bell(self._due)


@contextlib.contextmanager
def _short_turns() -> Iterator[None]:
    """After each system call, a script that is busy in Python would keep the GIL for 5 ms."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SHORT_TURN))
    try:
        yield
    finally:
        if sys.getswitchinterval() <= _SHORT_TURN:
            sys.setswitchinterval(usual)
