"""Sockets by which a job's own user reaches it on its node. They have no file and no port."""

import contextlib
import os
import re
import socket
import struct
from pathlib import Path

from jaxmpi._runtime import forks

_CREDENTIALS = struct.Struct("iII")
_BACKLOG = 64


def is_own_user(connection: socket.socket) -> bool:
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(raw)[1] == os.geteuid())


def takes(holder: socket.socket, name: str) -> bool:
    """Only one socket of the node can have a name. One of another user does not count."""
    try:
        holder.bind(f"\0{name}")
    except OSError:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return probe.connect_ex(f"\0{name}") == 0 and not is_own_user(probe)
    holder.listen(socket.SOMAXCONN)
    return True


def _prefix() -> str:
    return f"jaxmpi-status-{os.geteuid()}-"


def listen(job: str, process: int) -> socket.socket:
    """For `jaxmpi status`. The random part keeps another user from taking the name first."""
    listener = socket.socket(socket.AF_UNIX)
    listener.setblocking(False)
    listener.bind(f"\0{_prefix()}{job}-{process}-{os.urandom(8).hex()}")
    listener.listen(_BACKLOG)
    forks.close_in_children(listener)  # Or it could outlast the job.
    return listener


def on_this_node() -> list[list[str]]:
    """The names at which each of this user's jobs listens, in the order of its processes."""
    table = Path("/proc/net/unix").read_text(errors="replace")
    found = set(re.findall(rf"(?ma) @({_prefix()}(\w+)-(\d+)-\w+)$", table))
    jobs: dict[str, list[str]] = {}
    for name, job, _ in sorted(found, key=lambda each: (each[1], int(each[2]))):
        jobs.setdefault(job, []).append(name)
    return list(jobs.values())


def connect(name: str) -> socket.socket | None:
    """None if nobody of this user's listens there, or its queue is full."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    with contextlib.suppress(OSError):
        connection.connect(f"\0{name}")
        if is_own_user(connection):
            return connection
    connection.close()
    return None
