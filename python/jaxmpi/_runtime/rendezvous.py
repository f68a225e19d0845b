"""Finds JAX's coordinator without MPI, from the hosts and the job id that a batch system gives."""

import contextlib
import ipaddress
import itertools
import socket
import threading
import time
import zlib
from collections.abc import Iterator

from jaxmpi._bootstrap import beacon, coordinator
from jaxmpi._bootstrap.coordinator import LOOPBACK, Agreed
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.launchers.launcher import Launcher

# The range that JAX uses under Slurm, which a site may have opened for it.
BATCH_PORTS = range(61440, 65536)
_TRIES = 32
# Process 0 is usually on the first host. Each attempt also tries a few ports of a few others, but
# only after a while, as every rank does so.
_SEARCH_AFTER_SECONDS, _SEARCHED_HOSTS, _SEARCHED_PORTS = 3, 4, 4
_ANSWER_SECONDS = 1
_LONGEST_MESSAGE = 256


def ports(launcher: Launcher, count: int = _TRIES) -> list[int]:
    """The same on every rank of a job."""
    start = zlib.crc32(launcher.job_id.encode())
    return [BATCH_PORTS[(start + step) % len(BATCH_PORTS)] for step in range(count)]


@contextlib.contextmanager
def meet(
    launcher: Launcher, process: int, processes: int, port_text: str | None, timeout: float
) -> Iterator[Agreed]:
    """Process 0 answers at the first free one of `ports` until the block ends."""
    named = coordinator.read_port(port_text) if port_text else None
    is_one_host = len(launcher.hosts) == 1
    if process > 0:
        name, port = _find(launcher, process, named, timeout)
        coordinator.await_listener(name, port, timeout)
        yield Agreed(coordinator.join(name, port), is_one_host)
    elif named:
        yield Agreed(coordinator.join(LOOPBACK, named), is_one_host)
    else:
        listener = coordinator.bind_first(ports(launcher), LOOPBACK if is_one_host else None)
        port = coordinator.reserve(reversed(ports(launcher)))
        responder = _Responder(launcher.job_id, port, 0 if is_one_host else processes - 1)
        with beacon.serving(listener, responder.answer):
            if not responder.all_have_called.wait(timeout):
                absent = sorted(set(range(1, processes)) - responder.callers)
                raise Error(
                    f"{len(absent)} of {processes} processes, such as {absent[0]}, did not appear "
                    f"within {timeout} s. Check that they call jax.distributed.initialize(), and "
                    "can reach this host on the ports from 61440 up, or set JAX_COORDINATOR_PORT."
                )
            yield Agreed(
                coordinator.join(responder.own_address(), port), len(responder.reached_at) <= 1
            )


class _Responder:
    """Tells callers the port, and learns from them at which address the coordinator must listen."""

    def __init__(self, job: str, port: int, expected: int) -> None:
        self._job, self._port, self._expected = job, port, expected
        self.callers: set[int] = set()
        self.reached_at: set[str] = set()  # From other hosts.
        self.all_have_called = threading.Event()
        if not expected:
            self.all_have_called.set()

    def own_address(self) -> str:
        return next(iter(self.reached_at)) if len(self.reached_at) == 1 else LOOPBACK

    def answer(self, connection: socket.socket) -> None:
        connection.settimeout(_ANSWER_SECONDS)
        job, _, process = connection.recv(_LONGEST_MESSAGE).decode(errors="replace").rpartition(" ")
        if job != self._job or not process.isdecimal():
            return
        here, there = _plain(connection.getsockname()[0]), _plain(connection.getpeername()[0])
        is_local = here == there or ipaddress.ip_address(here).is_loopback
        if not self.all_have_called.is_set():
            self.callers.add(int(process))
            self.reached_at |= set() if is_local else {here}
            if len(self.callers) >= self._expected:
                self.all_have_called.set()
        if not is_local:  # It keeps the name by which it came.
            connection.sendall(f"{job} {self._port} ".encode())
        elif self.all_have_called.is_set():  # Here, the host's name may stand for loopback.
            connection.sendall(f"{job} {self._port} {self.own_address()}".encode())


def _plain(address: str) -> str:
    return address.removeprefix("::ffff:")


def _find(launcher: Launcher, process: int, named: int | None, timeout: float) -> tuple[str, int]:
    (first, *others), job = launcher.hosts, launcher.job_id

    def ask(name: str) -> tuple[str, int] | None:
        if named:
            return (name, named) if coordinator.listens(name, named) else None
        for candidate in ports(launcher, _TRIES if name == first else _SEARCHED_PORTS):
            heard = beacon.hear(name, candidate, _ANSWER_SECONDS, f"{job} {process}")
            if heard.startswith(f"{job} "):
                port, address = heard.removeprefix(f"{job} ").split(" ")
                return address or name, int(port)
        return None

    # What listens on a named port of another host might be another job's coordinator.
    searched = others if launcher.places_ranks_freely or not named else []
    further, began = itertools.cycle(searched), time.monotonic()
    patience = 0 if launcher.places_ranks_freely else _SEARCH_AFTER_SECONDS
    for _ in coordinator.attempts(timeout):
        count = min(len(searched), _SEARCHED_HOSTS) * (time.monotonic() - began >= patience)
        if found := next(filter(None, map(ask, (first, *itertools.islice(further, count)))), None):
            return found
    raise Error(
        f"process 0 did not appear on {first}{' or another host' * bool(searched)} within "
        f"{timeout} s, or still waits for others. Check that every process calls "
        "jax.distributed.initialize(), or set JAX_COORDINATOR_ADDRESS."
    )
