"""Connects the processes along a tree, under a launcher that lets them run on after a failure.

xla_overlay/monitor/failure_tree.h watches the connections.
"""

import contextlib
import ipaddress
import os
import random
import socket
import struct

from jaxmpi import _native
from jaxmpi._bootstrap import coordinator, settings
from jaxmpi._runtime import forks
from jaxmpi._runtime.jax_side import Store
from jaxmpi._runtime.rendezvous import BATCH_PORTS

_CHILDREN = 16
_CONNECT_SECONDS = 3
_HELLO = struct.Struct("16si")  # The parent's token, and the child's number.
_KEY = "jaxmpi/failure-tree"
_PORT_TRIES = 64

# The native tree has only their descriptors.
_links: dict[int, socket.socket] = {}


def connect(
    store: Store, process: int, processes: int, *, spans_launch: bool, remedy: str
) -> _native.FailureTree:
    """Call it again only once the earlier tree has been left."""
    while _links:
        _links.popitem()[1].close()
    _links.update(_connect(store, process, processes))
    cut = store.peek(f"{_KEY}/cut")  # A firewall may object.
    if cut and process == 0:
        settings.say(f"{cut}, so a crash may not end the job. Use {remedy}.")
    for link in _links.values():
        forks.close_in_children(link)
    descriptors = {at: link.fileno() for at, link in _links.items()}
    return _native.FailureTree(process, descriptors, spans_launch and not cut)


def _connect(store: Store, process: int, processes: int) -> dict[int, socket.socket]:
    links = {}
    own_address = _own_address(store.coordinator_host())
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
                    (name or store.coordinator_host(), port), _CONNECT_SECONDS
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
