"""The gateway's own process. As a thread, it would hold up heartbeats while a script has the GIL.

It runs as a plain script, with the standard library alone, and ends with the rank that started it.
"""

import asyncio
import base64
import contextlib
import hmac
import ipaddress
import json
import os
import re
import resource
import shutil
import signal
import socket
import struct
import sys
from pathlib import Path
from typing import Any

_FIRST_LINE_SECONDS = 30
_LAST_BYTES_SECONDS = 1
_BACKLOG = 4096
_ESTABLISHED = "01"  # The kernel shows root as the owner of a closed socket.


def _place(address: Any, port: int) -> tuple[str, int]:
    parsed = ipaddress.ip_address(address)
    return str(getattr(parsed, "ipv4_mapped", None) or parsed), port


def _place_in_table(text: str) -> tuple[str, int]:
    address, port = text.split(":")  # 0100007F:5B87
    words = (struct.pack("I", int(word, 16)) for word in re.findall(".{8}", address))
    return _place(b"".join(words), int(port, 16))


def _is_own_user(caller: asyncio.StreamWriter) -> bool:
    """The kernel lists the caller's end of the connection, if that is on this host."""
    ends = [_place(*caller.get_extra_info(name)[:2]) for name in ("peername", "sockname")]
    if ends[0][0] != ends[1][0] and not ipaddress.ip_address(ends[0][0]).is_loopback:
        return False  # The tables are long.
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[1].endswith(f":{ends[0][1]:04X}") and [*map(_place_in_table, row[1:3])] == ends:
                return (row[3], int(row[7])) == (_ESTABLISHED, os.geteuid())
    return False


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.closing(target), contextlib.suppress(OSError):
        while data := await source.read(1 << 18):
            target.write(data)
            await target.drain()


def _write_key(path: str, key: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(descriptor, "w") as file:
        if os.fstat(descriptor).st_mode & 0o077:  # Some file systems ignore the mode.
            raise OSError(None, "other users could read it there")
        file.write(key)


class _Gateway:
    def __init__(self, key: str, is_shared: bool, files: list[str], coordinator: str) -> None:
        self._key, self._is_shared, self._unwritten = key, is_shared, files
        self._coordinator = coordinator
        self._files: list[str] = []
        self._failures: list[str] = []
        self._offers, self._has_complained = True, False
        self.relays: set[asyncio.Future[Any]] = set()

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

    def stop_offering(self) -> None:
        """Who asks from now on is early for the next job on this port, and will ask again."""
        self._offers = False
        while self._files:
            with contextlib.suppress(OSError):
                os.unlink(self._files.pop())

    def _knows(self, caller: asyncio.StreamWriter) -> bool:
        return not self._is_shared and _is_own_user(caller)

    def _offer(self, caller: asyncio.StreamWriter, has_key: bool) -> dict[str, object]:
        if self._is_shared:
            return {"is_right": has_key, "is_shared": True, "files": []}
        if self._knows(caller):
            return {"key": self._key}
        self._write_key_files()
        return {"files": self._files, "failures": self._failures}

    def _complain_of(self, caller: asyncio.StreamWriter) -> None:
        if not self._has_complained:
            self._has_complained = True
            print(
                f"jaxmpi: the coordinator has refused {caller.get_extra_info('peername')[0]}, "
                "which lacks the job's key. If that is a process of this job, it needs jaxmpi, "
                "and the same JAXMPI_KEY if process 0 has one.",
                file=sys.stderr,
            )

    async def answer(self, reader: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        refusals = (OSError, EOFError, asyncio.LimitOverrunError)
        with contextlib.closing(caller), contextlib.suppress(*refusals):
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _FIRST_LINE_SECONDS)
            password = re.search(rb"Basic (\S+)", head)
            due = base64.b64encode(f"jaxmpi:{self._key}".encode())
            has_key = bool(password and hmac.compare_digest(password[1], due))
            if head.startswith(b"KEY"):
                if self._offers:
                    offer = json.dumps(self._offer(caller, has_key))
                    caller.write(f"jaxmpi {offer}\n".encode())
            elif has_key:
                caller.write(b"HTTP/1.0 200 OK\r\n\r\n")
                await self._relay(reader, caller, b"")
            elif self._knows(caller):  # It lacks jaxmpi.
                await self._relay(reader, caller, head)
            elif head.startswith(b"PRI"):
                self._complain_of(caller)

    async def _relay(
        self, reader: asyncio.StreamReader, caller: asyncio.StreamWriter, head: bytes
    ) -> None:
        answers, coordinator = await asyncio.open_unix_connection(self._coordinator)
        coordinator.write(head)
        relay = asyncio.gather(_copy(reader, coordinator), _copy(answers, caller))
        self.relays.add(relay)
        await relay
        self.relays.remove(relay)


async def _take_socket(folder: str, owner: asyncio.StreamReader) -> str | None:
    """Waits for the coordinator, and removes its file, which a kill would leave behind."""
    try:
        held = f"/proc/self/fd/{os.open(folder, os.O_PATH)}/socket"  # The path may be too long.
        while not owner.at_eof():
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(held) == 0:
                    return f"/proc/self/fd/{os.open(held, os.O_PATH)}"
            await asyncio.sleep(0.002)
        return None
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # NFS keeps a file that is open.


async def _serve(listener: socket.socket, link: socket.socket) -> None:
    owner, to_owner = await asyncio.open_connection(sock=link)
    if not (line := await owner.readline()):
        return
    given = json.loads(line)
    if not (coordinator := await _take_socket(given.pop("private_folder"), owner)):
        return
    gateway = _Gateway(**given, coordinator=coordinator)
    server = await asyncio.start_server(gateway.answer, sock=listener, backlog=_BACKLOG)
    try:
        while await owner.read(1):
            gateway.stop_offering()
            to_owner.write(bytes([len(gateway.relays) > 1]))
    finally:
        gateway.stop_offering()
    server.close()
    if gateway.relays:
        await asyncio.wait(gateway.relays, timeout=_LAST_BYTES_SECONDS)
    os._exit(0)  # asyncio would wait for strangers, or complain of them.


def _main() -> None:
    listener, link = (socket.socket(fileno=int(each)) for each in sys.argv[1:])
    # A batch system sends these to every process of a job.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    if pid := os.fork():  # The script is to find no child of ours.
        with contextlib.suppress(OSError):
            link.sendall(str(pid).encode())
        return
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    asyncio.run(_serve(listener, link))


if __name__ == "__main__":
    _main()
