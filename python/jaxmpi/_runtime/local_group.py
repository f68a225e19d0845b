"""The processes of a job that has no MPI. They reach each other through process 0's socket."""

import contextlib
import os
import socket
import time
from multiprocessing.connection import Connection
from typing import NamedTuple

from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.group import Group
from jaxmpi._runtime import forks, local_sockets
from jaxmpi._runtime.jax_side import Store

_SOCKET, _VERDICT = "jaxmpi/local/socket", "jaxmpi/local/verdict"
_TOGETHER = "together"
_LOOK_SECONDS = 0.02
_APART = "the processes have no MPI launcher, and are on several nodes or in separate containers"
_ABSENT = "process {} lacks jaxmpi, or has chosen other collectives"


class LocalGroup(Group):
    def __init__(self, rank: int, size: int, links: dict[int, Connection], seconds: float) -> None:
        self.rank = self.launcher_rank = rank
        self.size, self._links, self._seconds = size, dict(sorted(links.items())), seconds
        for link in links.values():
            forks.close_in_children(link)

    def _take(self, rank: int) -> bytes:
        with contextlib.suppress(EOFError, OSError):
            if self._links[rank].poll(self._seconds):
                return self._links[rank].recv_bytes()
        raise Error(f"process {rank} is gone, or has been silent for {self._seconds} s.")

    def _give(self, rank: int, data: bytes) -> None:
        with contextlib.suppress(OSError):  # The next `_take` says that it is gone.
            self._links[rank].send_bytes(data)

    def gather(self, mine: bytes, root: int) -> list[bytes]:
        assert root == 0
        if self.rank == root:
            return [mine, *map(self._take, self._links)]
        self._give(root, mine)
        return []

    def broadcast(self, data: bytes, root: int) -> bytes:
        if root != 0:
            data = b"".join(self.gather(data * (self.rank == root), 0))
        if self.rank != 0:
            return self._take(0)
        for rank in self._links:
            self._give(rank, data)
        return data

    def allgather(self, mine: bytes) -> list[bytes]:
        everyones, size = self.broadcast(b"".join(self.gather(mine, 0)), 0), len(mine)
        return [everyones[rank * size : (rank + 1) * size] for rank in range(self.size)]

    def barrier(self) -> None:
        self.allgather(b"")


class Apart(NamedTuple):
    reason: str
    is_own: bool  # This process has found it. Just one has.


def meet(
    store: Store, process: int, processes: int, objection: str | None, patience: float
) -> LocalGroup | Apart:
    """All get the same outcome, as the store keeps the first verdict.

    Connecting to JAX's coordinator is a barrier, so one that is not here soon will never come.
    """
    links: dict[int, Connection] = {}
    if processes == 1:
        return Apart(objection, True) if objection else LocalGroup(0, 1, links, store.seconds)
    deadline, proposal = time.monotonic() + patience, objection
    if not objection and process == 0:
        proposal = _accept_all(store, processes, deadline, links) or _TOGETHER
    elif not objection:
        proposal = _call(store, process, deadline, links)
    is_own = bool(proposal and store.put_first(_VERDICT, proposal))
    if (verdict := store.get(_VERDICT)) != _TOGETHER:
        return Apart(verdict, is_own)
    return LocalGroup(process, processes, links, store.seconds)


def _accept_all(
    store: Store, processes: int, deadline: float, links: dict[int, Connection]
) -> str | None:
    name = f"jaxmpi-job-{os.urandom(16).hex()}"
    with socket.create_server(f"\0{name}", family=socket.AF_UNIX, backlog=4096) as listener:
        listener.settimeout(_LOOK_SECONDS)
        store.put(_SOCKET, name)
        while len(links) < processes - 1:
            try:
                caller, _ = listener.accept()
            except TimeoutError:
                if store.peek(_VERDICT) or time.monotonic() > deadline:
                    return _ABSENT.format(min(set(range(1, processes)) - set(links)))
                continue
            with caller, contextlib.suppress(EOFError):
                if local_sockets.is_own_user(caller):
                    caller.setblocking(True)
                    link = Connection(caller.detach())
                    links[int(link.recv_bytes())] = link
    return None


def _call(store: Store, process: int, deadline: float, links: dict[int, Connection]) -> str | None:
    while not (name := store.peek(_SOCKET)):
        if store.peek(_VERDICT) or time.monotonic() > deadline:
            return _ABSENT.format(0)
        time.sleep(_LOOK_SECONDS)
    if not (connection := local_sockets.connect(name)):
        return _APART
    connection.setblocking(True)
    links[0] = Connection(connection.detach())
    with contextlib.suppress(OSError):  # Process 0 has given up.
        links[0].send_bytes(str(process).encode())
    return None
