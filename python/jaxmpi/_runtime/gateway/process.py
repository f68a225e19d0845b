"""Starts the gateway's process beside process 0, watches it, and ends it."""

import contextlib
import fcntl
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from jaxmpi import _native
from jaxmpi._bootstrap import coordinator
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.launchers import ancestry
from jaxmpi._runtime import forks
from jaxmpi._runtime.gateway import keys

_ANSWER_SECONDS = 10
_LONGEST_STOP_SECONDS = 8
_OWN_FILES = 16  # The gateway's, besides two for each process.


class Gateway:
    """With `is_shared`, the processes have the key already, and nobody is given it."""

    def __init__(
        self, bind_address: str, key: str, *, is_shared: bool, heartbeat_seconds: float
    ) -> None:
        # JAX may give up on the coordinator after half of its heartbeat's limit.
        longest_stop = min(_LONGEST_STOP_SECONDS, heartbeat_seconds / 3)
        with coordinator.listen(bind_address) as listener:
            self._link, self.pid = _start(listener, longest_stop)
        folder = _private_folder()
        self._folder = os.open(folder, os.O_PATH)
        self.private_address = f"unix:/proc/self/fd/{self._folder}/socket"
        files = [] if is_shared else keys.new_files()
        leftovers = [*files, os.path.join(folder, "socket"), folder]
        _native.watch_gateway(self.pid, longest_stop, list(map(os.fsencode, leftovers)))
        given = {"key": key, "is_shared": is_shared, "files": files, "private_folder": folder}
        with contextlib.suppress(OSError):  # The watch says that it has died.
            self._link.sendall(json.dumps(given).encode() + b"\n")

    def stop_offering_key(self) -> bool:
        """Returns whether other processes are connected."""
        with contextlib.suppress(OSError):
            self._link.sendall(b".")
            return self._link.recv(1) == b"\1"
        return False

    def await_others(self) -> None:
        for _ in coordinator.attempts(_ANSWER_SECONDS):
            if not self.stop_offering_key():
                return

    def close(self) -> None:
        """Returns once the port is free."""
        _native.stop_watching_gateway()
        with self._link, contextlib.suppress(OSError):
            self._link.shutdown(socket.SHUT_WR)
            self._link.recv(1)
        os.close(self._folder)


def check_open_files(processes: int) -> None:
    """Without enough of them, the job would wait for the connections that find no room."""
    needed, allowed = 2 * processes + _OWN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if allowed < needed:
        raise Error(
            f"the coordinator of {processes} processes needs {needed} open files, but this node "
            f"allows {allowed}. Have that limit raised: `ulimit -Hn` shows it."
        )


def _private_folder() -> str:
    try:
        return tempfile.mkdtemp(prefix="jaxmpi-")
    except OSError:  # A container's disk may be read-only, and a node's full.
        return tempfile.mkdtemp(prefix="jaxmpi-", dir="/dev/shm")


def _start(listener: socket.socket, longest_stop: float) -> tuple[socket.socket, int]:
    """Returns a connection to the gateway, which ends when that closes, and its process id."""
    link, theirs = socket.socketpair()
    forks.close_in_children(link)
    with theirs:
        descriptors = [listener.fileno(), theirs.fileno()]
        script = str(Path(__file__).with_name("server.py"))
        starter = subprocess.Popen(
            [sys.executable, "-I", "-S", script, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            start_new_session=True,
        )
        _continue_at_news_from(theirs, starter.pid)
    link.settimeout(longest_stop)
    said = None
    while said is None and starter.poll() in (None, 0) and not ancestry.is_stopped(starter.pid):
        with contextlib.suppress(TimeoutError):
            said = link.recv(64)
    if not said:
        how = "has been stopped" if said is None and starter.poll() is None else "has ended"
        link.close()
        raise Error(
            f"the coordinator's gateway (pid {starter.pid}) {how} as it started. It is a process "
            f"of {sys.executable}, which must run as long as the job does."
        )
    starter.kill()  # It has done its part, and may have been stopped since.
    starter.wait()
    link.settimeout(_ANSWER_SECONDS)
    return link, int(said)


def _continue_at_news_from(link: socket.socket, group: int) -> None:
    """Has the kernel send SIGCONT when the link closes, or a stopped gateway would outlive us."""
    fcntl.fcntl(link, fcntl.F_SETOWN, -group)
    fcntl.fcntl(link, fcntl.F_SETSIG, signal.SIGCONT)
    fcntl.fcntl(link, fcntl.F_SETFL, fcntl.fcntl(link, fcntl.F_GETFL) | os.O_ASYNC)
