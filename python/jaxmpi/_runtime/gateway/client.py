"""Starts the gateway on process 0, and gets its key on the others."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from jaxmpi._bootstrap import beacon, coordinator
from jaxmpi._bootstrap.errors import Error

_MARK = "jaxmpi "
_ANSWER_SECONDS = 10
_KEY_FILE = re.compile(r"\.jaxmpi-key-[0-9a-f]+")


def new_key() -> str:
    return os.urandom(16).hex()


class Gateway:
    """With `is_shared`, the processes have the key already, and nobody is given it."""

    def __init__(self, bind_address: str, key: str, *, is_shared: bool) -> None:
        self._link, theirs = socket.socketpair()
        self._link.settimeout(_ANSWER_SECONDS)
        os.register_at_fork(after_in_child=self._link.close)
        with theirs, coordinator.listen(bind_address) as listener:
            descriptors = [listener.fileno(), theirs.fileno()]
            script = str(Path(__file__).with_name("server.py"))
            self._starter = subprocess.Popen(
                [sys.executable, "-I", "-S", script, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
        folder = tempfile.mkdtemp(prefix="jaxmpi-")
        self._folder = os.open(folder, os.O_PATH)
        self.private_address = f"unix:/proc/self/fd/{self._folder}/socket"
        # At some sites the nodes do not see the first, and at some they cannot write the second.
        folders = [] if is_shared else [os.path.expanduser("~"), os.path.realpath("/proc/self/cwd")]
        given = {"key": key, "is_shared": is_shared, "folders": folders, "private_folder": folder}
        self._link.sendall(json.dumps(given).encode() + b"\n")

    def stop_offering_key(self) -> bool:
        """Returns whether other processes are connected."""
        self._starter.wait()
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
        with self._link, contextlib.suppress(OSError):
            self._link.shutdown(socket.SHUT_WR)
            self._link.recv(1)
        self._starter.wait()
        os.close(self._folder)


def fetch_key(address: str, seconds: float) -> str | None:
    """None if the coordinator has no gateway."""
    name, port = coordinator.split(address)
    for _ in coordinator.attempts(seconds):
        heard = beacon.hear(name, int(port), _ANSWER_SECONDS, "KEY\r\n\r\n")
        if heard and not heard.startswith(_MARK):
            return None
        if heard.endswith("\n"):
            offer = json.loads(heard.removeprefix(_MARK))
            return str(offer["key"]) if "key" in offer else _read_key(address, offer["files"])
    raise Error(
        f"no coordinator answered at {address} within {seconds} s. Check that process 0 calls "
        "jax.distributed.initialize(), and can be reached there."
    )


def _read_key(address: str, files: list[str]) -> str:
    # Whoever answers names the files, so it must not get any other.
    for path in (Path(each) for each in files if _KEY_FILE.fullmatch(os.path.basename(each))):
        with contextlib.suppress(OSError):
            if not path.is_symlink() and path.stat().st_uid == os.geteuid():
                return path.read_text()
    raise Error(
        f"cannot get the key of the coordinator at {address}. If it is this job's, start the job "
        "in a folder that all nodes share, or use an MPI launcher. On a network that you trust, "
        "JAXMPI_TUNE=credentials=off lets anyone connect."
    )
