"""A job of several ranks on this machine, whose output arrives in whole lines."""

import contextlib
import json
import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxmpi._bootstrap import beacon, launchers
from jaxmpi._bootstrap.mpi import search
from jaxmpi._bootstrap.mpi.library import Library
from jaxmpi._runtime import local_sockets
from jaxmpi._tools.local import mpiexec

# Takes the rank (None for the launcher itself), the stream (1 or 2) and the line with its end.
Sink = Callable[[int | None, int, bytes], object]

# A launcher that ends the job after a rank's failure does so within this time.
_LAUNCHER_SECONDS = 1
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r(?=[^\n]))")  # Progress bars end lines with \r.


class Failure(NamedTuple):
    time: float
    rank: int
    status: int  # Negative for a signal.


class LocalJob:
    """Use it in a `with`, whose end also ends the job. `arguments` are Python's.

    The rank `terminal` gets this process's own three streams, so its output passes the sink by.
    `request` is for _jax/start/run_request.py.
    """

    def __init__(
        self,
        ranks: int,
        devices: int | None,
        arguments: Sequence[str],
        sink: Sink,
        *,
        stdin: bool,
        terminal: int | None = None,
        request: str = "",
        mpi: tuple[Library, mpiexec.Mpiexec] | None = None,
    ) -> None:
        library = mpi[0] if mpi else search.find(None)
        launcher = mpi[1] if mpi else mpiexec.fitting(library)
        # If we are a rank ourselves, our variables would describe the wrong job.
        inherited = {name for kind in launchers.ALL for name in kind.rank_variables}
        environment = {k: v for k, v in launcher.environment().items() if k not in inherited}
        environment |= {"JAXMPI_LIBRARY": library.path, "JAX_PLATFORMS": "cpu"}
        if devices is not None:
            environment["JAX_NUM_CPU_DEVICES"] = str(devices)

        self._sink, self._ranks = sink, ranks
        self._status: int | None = None
        self._cleanup = contextlib.ExitStack()
        self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._selector = self._cleanup.enter_context(selectors.DefaultSelector())
        (self._folder / "command").write_text(json.dumps([[sys.executable, *arguments], request]))
        for rank in range(ranks):
            for stream in (1, 2):
                self._open_pipe(rank, stream)
        if terminal is not None:
            self._offer_terminal(terminal)
        own_output = self._open_pipe(None, 2)
        shim = [sys.executable, "-I", "-S", str(Path(__file__).with_name("rank.py"))]
        with open(own_output, "wb") as output:
            self._process = subprocess.Popen(
                [*launcher.command(ranks), *shim, str(self._folder)],
                env=environment,
                stdin=None if stdin else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # It gets each Ctrl-C once, from us.
            )

    def __enter__(self) -> "LocalJob":
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            self._kill()
            while self._read(0):
                pass
            for key in self._selector.get_map().values():
                rank, stream, unfinished = key.data
                if unfinished:
                    self._sink(rank, stream, bytes(unfinished) + b"\n")

    def poll(self, seconds: float = 0.05) -> int | None:
        """Passes on output. Returns the exit status once there is one."""
        self._read(seconds)
        status, failure = self._process.poll(), self.first_failure()
        if failure and time.time() - failure.time > _LAUNCHER_SECONDS and status is None:
            status = failure.status
        status = self._status or status
        return 128 - status if status and status < 0 else status

    def first_failure(self) -> Failure | None:
        links = self._folder.glob("*.failed")
        found = (Failure(at.lstat().st_mtime, int(at.stem), int(os.readlink(at))) for at in links)
        return min(found, default=None)

    def wait(self) -> int:
        while (status := self.poll()) is None:
            pass
        return status

    def signal_ranks(self, number: int) -> None:
        """Not through the launcher: Open MPI's would kill the ranks a second later."""
        if self._process.poll() is not None:
            return
        if len(list(self._folder.glob("*.started"))) < self._ranks:
            self._status = self._status or -number  # A rank that starts later would miss it.
        for link in self._folder.glob("*.pid"):
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                os.kill(int(os.readlink(link)), number)

    def _kill(self) -> None:
        self.signal_ranks(signal.SIGKILL)
        if self._status:
            self._process.terminate()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _offer_terminal(self, rank: int) -> None:
        listener, name = socket.socket(socket.AF_UNIX), f"jaxmpi-terminal-{os.urandom(8).hex()}"
        listener.bind(f"\0{name}")

        def give(connection: socket.socket) -> None:
            if local_sockets.is_own_user(connection):
                socket.send_fds(connection, [b"."], [0, 1, 2])

        self._cleanup.enter_context(beacon.serving(listener, give))
        (self._folder / "terminal").write_text(f"{rank} {name}")

    def _open_pipe(self, rank: int | None, stream: int) -> Path:
        path = self._folder / f"{rank}.{stream}"
        os.mkfifo(path)
        pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # As a writer too, so it never reads EOF.
        self._cleanup.callback(os.close, pipe)
        self._selector.register(pipe, selectors.EVENT_READ, (rank, stream, bytearray()))
        return path

    def _read(self, seconds: float) -> bool:
        ready = self._selector.select(seconds)
        for key, _ in ready:
            rank, stream, pending = key.data
            pending += os.read(key.fd, 1 << 16)
            end = 0
            while line := _LINE.match(pending, end):
                end = line.end()
                self._sink(rank, stream, bytes(line.group()))
            del pending[:end]
        return bool(ready)
