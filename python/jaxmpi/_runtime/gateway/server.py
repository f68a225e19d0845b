"""The gateway's own process. As a thread, it would hold up heartbeats while a script has the GIL.

It runs as a plain script, with the standard library alone, and ends with the rank that started it.
It keeps no data of its own: bytes stay in the sender's socket until the receiver's has room. With
asyncio's streams, the list of devices of 4,096 ranks took a gigabyte here.
"""

import base64
import contextlib
import hmac
import ipaddress
import json
import os
import re
import resource
import select
import shutil
import signal
import socket
import struct
import sys
import time
from pathlib import Path
from typing import Any

_GREETING_SECONDS = 30
_LONGEST_GREETING = 4096
_LAST_BYTES_SECONDS = 1
_BETWEEN_SWEEPS = 1
_ESTABLISHED = "01"  # The kernel shows root as the owner of a closed socket.
# Each change is reported once, so whoever handles it goes on until a socket would block.
_CHANGES = select.EPOLLIN | select.EPOLLOUT | select.EPOLLET

_buffer = memoryview(bytearray(1 << 17))


def _place(address: Any, port: int) -> tuple[str, int]:
    parsed = ipaddress.ip_address(address)
    return str(getattr(parsed, "ipv4_mapped", None) or parsed), port


def _place_in_table(text: str) -> tuple[str, int]:
    address, port = text.split(":")  # 0100007F:5B87
    words = (struct.pack("I", int(word, 16)) for word in re.findall(".{8}", address))
    return _place(b"".join(words), int(port, 16))


def _is_own_user(caller: socket.socket) -> bool:
    """The kernel lists the caller's end of the connection, if that is on this host."""
    ends = [_place(*name[:2]) for name in (caller.getpeername(), caller.getsockname())]
    if ends[0][0] != ends[1][0] and not ipaddress.ip_address(ends[0][0]).is_loopback:
        return False  # The tables are long.
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[1].endswith(f":{ends[0][1]:04X}") and [*map(_place_in_table, row[1:3])] == ends:
                return (row[3], int(row[7])) == (_ESTABLISHED, os.geteuid())
    return False


def _write_key(path: str, key: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(descriptor, "w") as file:
        if os.fstat(descriptor).st_mode & 0o077:  # Some file systems ignore the mode.
            raise OSError(None, "other users could read it there")
        file.write(key)


class _Admission:
    """Decides who gets the key, and who gets through to the coordinator."""

    def __init__(self, key: str, is_shared: bool, files: list[str]) -> None:
        self._key, self._is_shared, self._unwritten = key, is_shared, files
        self._files: list[str] = []
        self._failures: list[str] = []
        self._offers, self._has_complained = True, False

    def admits(self, caller: socket.socket, greeting: bytes) -> bool:
        """It takes a greeting that is meant for the gateway out of the socket, and answers it."""
        if greeting.startswith(b"PRI"):  # gRPC itself, from a process that lacks jaxmpi.
            return self._knows(caller) or self._complain_of(caller)
        caller.recv(len(greeting))
        password = re.search(rb"Basic (\S+)", greeting)
        due = base64.b64encode(f"jaxmpi:{self._key}".encode())
        has_key = bool(password and hmac.compare_digest(password[1], due))
        if greeting.startswith(b"KEY"):
            if self._offers:
                caller.sendall(f"jaxmpi {json.dumps(self._offer(caller, has_key))}\n".encode())
            return False
        if has_key:
            caller.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        return has_key

    def stop_offering(self) -> None:
        """Who asks from now on is early for the next job on this port, and will ask again."""
        self._offers = False
        while self._files:
            with contextlib.suppress(OSError):
                os.unlink(self._files.pop())

    def _knows(self, caller: socket.socket) -> bool:
        return not self._is_shared and _is_own_user(caller)

    def _offer(self, caller: socket.socket, has_key: bool) -> dict[str, object]:
        if self._is_shared:
            return {"is_right": has_key, "is_shared": True, "files": []}
        if self._knows(caller):
            return {"key": self._key}
        self._write_key_files()
        return {"files": self._files, "failures": self._failures}

    def _write_key_files(self) -> None:
        while self._unwritten:
            path = self._unwritten.pop()
            try:
                _write_key(path, self._key)
                self._files.append(path)
            except OSError as error:
                folder = os.path.dirname(path)
                self._failures.append(f"process 0 cannot write it to {folder} ({error.strerror})")
                with contextlib.suppress(OSError):  # A full disk leaves an empty file.
                    os.unlink(path)

    def _complain_of(self, caller: socket.socket) -> bool:
        if not self._has_complained:
            self._has_complained = True
            print(
                f"jaxmpi: the coordinator has refused {caller.getpeername()[0]}, which has no key. "
                "If that is a process of this job, install jaxmpi there.",
                file=sys.stderr,
            )
        return False


def _forward(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(BlockingIOError):
        while size := source.recv_into(_buffer, 0, socket.MSG_PEEK):
            source.recv_into(_buffer, target.send(_buffer[:size]))
        raise EOFError


class _Relay:
    """The callers' connections, and for each that has been admitted one to the coordinator."""

    def __init__(self, admission: _Admission, coordinator: str) -> None:
        self._admission, self._coordinator = admission, coordinator
        self.events = select.epoll()
        # Both are by descriptor. Each has a caller and its deadline, or a socket and its partner.
        self._new: dict[int, tuple[socket.socket, float]] = {}
        self._pairs: dict[int, tuple[socket.socket, socket.socket]] = {}

    @property
    def admitted(self) -> int:
        return len(self._pairs) // 2

    def accept_all(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):  # Out of descriptors, it tries again at the next sweep.
            while True:
                caller, _ = listener.accept()
                caller.setblocking(False)
                caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._new[caller.fileno()] = caller, time.monotonic() + _GREETING_SECONDS
                self.events.register(caller, _CHANGES)

    def drop_silent_callers(self) -> None:
        for descriptor, (_, deadline) in list(self._new.items()):
            if time.monotonic() > deadline:
                self._close(descriptor)

    def serve(self, descriptor: int, event: int) -> None:
        try:
            if descriptor in self._new:
                self._read_greeting(self._new[descriptor][0])
            if descriptor in self._pairs:
                own, partner = self._pairs[descriptor]
                if event != select.EPOLLOUT:
                    _forward(own, partner)
                if event & select.EPOLLOUT:
                    _forward(partner, own)
        except BlockingIOError:
            pass
        except (OSError, EOFError):
            self._close(descriptor)

    def _read_greeting(self, caller: socket.socket) -> None:
        heard = caller.recv(_LONGEST_GREETING, socket.MSG_PEEK)
        greeting, end, _ = heard.partition(b"\r\n\r\n")
        if heard and not end:
            return
        if not (heard and self._admission.admits(caller, greeting + end)):
            raise EOFError
        with socket.socket(socket.AF_UNIX) as blocking:
            blocking.connect(self._coordinator)  # Only thus does it wait for room in the queue.
            inner = socket.socket(fileno=blocking.detach())
        inner.setblocking(False)
        del self._new[caller.fileno()]
        self._pairs |= {caller.fileno(): (caller, inner), inner.fileno(): (inner, caller)}
        self.events.register(inner, _CHANGES)

    def _close(self, descriptor: int) -> None:
        if descriptor in self._new:
            self._new.pop(descriptor)[0].close()
        for each in self._pairs.get(descriptor, ()):
            del self._pairs[each.fileno()]
            each.close()


def _take_socket(folder: str, owner: socket.socket) -> str | None:
    """Waits for the coordinator, and removes its file, which a kill would leave behind."""
    news = select.poll()
    news.register(owner, select.POLLRDHUP)
    try:
        held = f"/proc/self/fd/{os.open(folder, os.O_PATH)}/socket"  # The path may be too long.
        while not news.poll(2):
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(held) == 0:
                    return f"/proc/self/fd/{os.open(held, os.O_PATH)}"
        return None
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # NFS keeps a file that is open.


def _serve_until_owner_ends(
    relay: _Relay, admission: _Admission, listener: socket.socket, owner: socket.socket
) -> None:
    listener.setblocking(False)
    relay.events.register(listener, _CHANGES)
    relay.events.register(owner, select.EPOLLIN)
    next_sweep = 0.0
    while True:
        for descriptor, event in relay.events.poll(_BETWEEN_SWEEPS):
            if descriptor == listener.fileno():
                relay.accept_all(listener)
            elif descriptor != owner.fileno():
                relay.serve(descriptor, event)
            elif owner.recv(1):
                admission.stop_offering()
                owner.sendall(bytes([relay.admitted > 1]))
            else:
                return
        if time.monotonic() > next_sweep:
            next_sweep = time.monotonic() + _BETWEEN_SWEEPS
            relay.drop_silent_callers()
            relay.accept_all(listener)


def _serve(listener: socket.socket, owner: socket.socket) -> None:
    with owner.makefile("rb", buffering=0) as stream:
        given = json.loads(stream.readline() or "null")
    if not (given and (coordinator := _take_socket(given.pop("private_folder"), owner))):
        return
    admission = _Admission(**given)
    relay = _Relay(admission, coordinator)
    try:
        with listener, contextlib.suppress(ConnectionError):
            _serve_until_owner_ends(relay, admission, listener, owner)
    finally:
        admission.stop_offering()
    relay.events.unregister(owner)
    deadline = time.monotonic() + _LAST_BYTES_SECONDS
    while relay.admitted and (left := deadline - time.monotonic()) > 0:
        for descriptor, event in relay.events.poll(left):
            relay.serve(descriptor, event)


def _main() -> None:
    listener, owner = (socket.socket(fileno=int(each)) for each in sys.argv[1:])
    # A batch system sends these to every process of a job.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    if pid := os.fork():  # The script is to find no child of ours.
        with contextlib.suppress(OSError):
            owner.sendall(str(pid).encode())
        return
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    with contextlib.suppress(ConnectionError):  # The rank has been killed.
        _serve(listener, owner)


if __name__ == "__main__":
    _main()
