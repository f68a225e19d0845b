"""Ends every process of a job when one fails, under a launcher that would let them run on.

The processes hold TCP connections along a tree. One that leaves sends its status, and the kernel
closes the connections of one that dies. Its neighbours pass a failure on, and exit.
"""

import contextlib
import ipaddress
import os
import random
import selectors
import socket
import struct
import threading
from collections.abc import Callable
from typing import Protocol

from jaxmpi._bootstrap import coordinator, settings
from jaxmpi._runtime.rendezvous import BATCH_PORTS

_CHILDREN = 16
_CONNECT_SECONDS = 3
_HELLO = struct.Struct("16si")  # The parent's token, and the child's number.
_KEY = "jaxmpi/lifeline"
_PORT_TRIES = 64


class Store(Protocol):
    """What all processes share."""

    coordinator_host: str

    def put(self, key: str, value: str) -> None: ...
    def get(self, key: str) -> str: ...
    def peek(self, key: str) -> str | None: ...
    def meet(self, key: str) -> None: ...


class Lifeline:
    def __init__(self, store: Store, process: int, processes: int) -> None:
        self._links = _tie(store, process, processes)
        cut = store.peek(f"{_KEY}/cut")  # A firewall may object.
        if cut and process == 0:
            settings.say(f"{cut}, so a crash may not end the job. Use srun --kill-on-bad-exit.")
        self.is_whole, self.has_left = not cut, False
        os.register_at_fork(after_in_child=self._close)  # Or a child would hide this one's death.

    def watch(self, on_loss: Callable[[int, int | None], object]) -> None:
        """`on_loss` gets a neighbour that has failed, and its status unless it died silently."""
        threading.Thread(name="jaxmpi", target=self._watch, args=(on_loss,), daemon=True).start()

    def leave(self, status: int) -> None:
        self.has_left = True
        for link in self._links.values():
            with contextlib.suppress(OSError):
                link.send(bytes([status % 256 or bool(status)]), socket.MSG_NOSIGNAL)

    def _close(self) -> None:
        for link in self._links.values():
            link.close()

    def _watch(self, on_loss: Callable[[int, int | None], object]) -> None:
        with selectors.PollSelector() as selector:
            for neighbour, link in self._links.items():
                selector.register(link, selectors.EVENT_READ, neighbour)
            while selector.get_map():
                key, _ = selector.select()[0]
                selector.unregister(key.fileobj)
                status = None
                with contextlib.suppress(OSError):
                    status = next(iter(self._links[key.data].recv(1)), None)
                if status != 0 and not self.has_left:
                    on_loss(key.data, status)


def _tie(store: Store, process: int, processes: int) -> dict[int, socket.socket]:
    links = {}
    own_address = _own_address(store.coordinator_host)
    # Then this is the coordinator's host, whose name the others know better.
    is_local = ipaddress.ip_address(own_address).is_loopback
    token = os.urandom(8).hex().encode()
    with contextlib.ExitStack() as stack:
        listener = None
        if process * _CHILDREN + 1 < processes:
            name = "" if is_local else own_address
            ports = [*random.SystemRandom().sample(BATCH_PORTS, _PORT_TRIES), 0]
            listener = coordinator.bind_first(ports, name or None)
            listener.listen()
            port = stack.enter_context(listener).getsockname()[1]
            store.put(f"{_KEY}/{process}", f"{name} {port} {token.decode()}")
        if process > 0:
            parent = (process - 1) // _CHILDREN
            name, port, theirs = store.get(f"{_KEY}/{parent}").split(" ")
            with contextlib.suppress(OSError):
                link = socket.create_connection(
                    (name or store.coordinator_host, port), _CONNECT_SECONDS
                )
                link.sendall(_HELLO.pack(theirs.encode(), process))
                links[parent] = link
            if parent not in links:
                store.put(f"{_KEY}/cut", f"process {process} cannot reach port {port} of {parent}")
        store.meet(_KEY)
        if listener:
            links |= _accept_waiting(listener, token)
    return links


def _accept_waiting(listener: socket.socket, token: bytes) -> dict[int, socket.socket]:
    links: dict[int, socket.socket] = {}
    listener.setblocking(False)
    while True:
        try:
            link, _ = listener.accept()
        except BlockingIOError:
            return links
        link.settimeout(_CONNECT_SECONDS)
        with contextlib.suppress(OSError, struct.error):
            heard, child = _HELLO.unpack(link.recv(_HELLO.size))
            if heard == token:
                links[child] = link
                continue
        link.close()


def _own_address(coordinator_host: str) -> str:
    """The one from which this host reaches the coordinator. Nothing is sent."""
    with contextlib.suppress(OSError):
        found = socket.getaddrinfo(coordinator_host, 1, type=socket.SOCK_DGRAM)
        family, kind, _, _, place = found[0]
        with socket.socket(family, kind) as probe:
            probe.connect(place)
            return str(probe.getsockname()[0])
    return coordinator.LOOPBACK
