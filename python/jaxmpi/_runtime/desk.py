"""A rank's socket, at which its own user can ask a question from the same node.

It has no file and no port. Each side checks the other's user.
"""

import _thread
import contextlib
import json
import os
import re
import selectors
import socket
import struct
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

_CREDENTIALS = struct.Struct("iII")
_LONGEST_QUESTION = 64
_SECONDS = 1  # For a caller to ask, and to take the answer.
_BACKLOG = 64


def is_own_user(connection: socket.socket) -> bool:
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(raw)[1] == os.geteuid())


def _prefix() -> str:
    return f"jaxmpi-desk-{os.geteuid()}-"


def name_of(job: str, process: int, token: str) -> str:
    """`token` keeps another user from taking the name first."""
    return f"{_prefix()}{job}-{process}-{token}"


def on_this_node() -> list[list[str]]:
    """The desks of each of this user's jobs, in the order of their processes."""
    table = Path("/proc/net/unix").read_text(errors="replace")
    found = set(re.findall(rf"(?ma) @({_prefix()}(\w+)-(\d+)-\w+)$", table))
    jobs: dict[str, list[str]] = {}
    for name, job, _ in sorted(found, key=lambda each: (each[1], int(each[2]))):
        jobs.setdefault(job, []).append(name)
    return list(jobs.values())


def open_at(name: str, attend: Callable[[str, socket.socket], object]) -> None:
    """`attend` gets each question, and must pass the connection to `reply`, at once or later."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{name}")
    listener.listen(_BACKLOG)
    os.register_at_fork(after_in_child=listener.close)  # Or it could outlast the job.
    _thread.start_new_thread(_serve, (listener, attend))


def _serve(listener: socket.socket, attend: Callable[[str, socket.socket], object]) -> NoReturn:
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:  # The script may have used up its descriptors.
            time.sleep(_SECONDS)
            continue
        with connection, contextlib.suppress(OSError):
            if is_own_user(connection):
                connection.settimeout(_SECONDS)
                question = connection.recv(_LONGEST_QUESTION).decode(errors="replace")
                attend(question, connection.dup())


def reply(connection: socket.socket, answer: object) -> None:
    with connection, contextlib.suppress(OSError):
        connection.sendall(json.dumps(answer).encode(), socket.MSG_NOSIGNAL)


def ask(names: Iterable[str], question: str, seconds: float) -> dict[str, Any]:
    """Asks all at once. A desk that has not answered in time is left out."""
    answers, deadline = {}, time.monotonic() + seconds
    with contextlib.ExitStack() as stack, selectors.PollSelector() as selector:
        for name in names:
            with contextlib.suppress(OSError):
                connection = stack.enter_context(socket.socket(socket.AF_UNIX))
                connection.setblocking(False)
                connection.connect(f"\0{name}")
                if is_own_user(connection):
                    connection.send(question.encode(), socket.MSG_NOSIGNAL)
                    selector.register(connection, selectors.EVENT_READ, (name, bytearray()))
        while selector.get_map() and (ready := selector.select(deadline - time.monotonic())):
            for key, _ in ready:
                name, heard = key.data
                with contextlib.suppress(OSError, ValueError):
                    if more := os.read(key.fd, 1 << 20):
                        heard += more
                        continue
                    answers[name] = json.loads(heard)
                selector.unregister(key.fileobj)
    return answers
