"""Finds an address for JAX's coordinator that is free and that every rank can reach."""

import contextlib
import os
import queue
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import beacon, host
from .errors import Error
from .mpi.session import Comm

LOOPBACK = "127.0.0.1"
_PROBE_SECONDS = 15
_RETRY_SECONDS = 5
_NOWHERE = "-"
_NAME_BYTES = 48  # Room for any IP address.
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")

_reserved: list[socket.socket] = []


class Agreed(NamedTuple):
    address: str
    is_common: bool  # All ranks use this one, so the coordinator need not listen on any other.


def agree(world: Comm, root: int, port_text: str | None, ports: Iterable[int] = (0,)) -> Agreed:
    """The rank `root` picks one of the ports (0 is any), and its addresses travel over MPI.

    One rank of each node tries them, so that the root is not flooded.
    """
    networks = world.allgather(host.network_id().encode())
    offer = None
    if world.rank == root:
        port = read_port(port_text) if port_text else reserve(ports)
        offer = {"port": port, "token": os.urandom(8).hex(), "hosts": host.addresses()}
    if len(set(networks)) == 1:
        return Agreed(join(LOOPBACK, world.broadcast_json(offer, root)["port"]), True)

    scout = networks.index(networks[world.rank])
    is_scout = world.rank == scout and networks[scout] != networks[root]
    with contextlib.ExitStack() as stack:
        if offer:
            stack.enter_context(beacon.announcing(_bind(port, share=True), str(offer["token"])))
        chosen = world.broadcast_json(offer, root)
        port, token = chosen["port"], chosen["token"]
        reached = _gather_names(world, _first_reached(**chosen) if is_scout else "")
        if _NOWHERE in reached:
            raise Error(
                f"rank {reached.index(_NOWHERE)} cannot reach rank {root} on port {port} at any of "
                f"{chosen['hosts']}. Open that port, or set JAX_COORDINATOR_PORT to one that is "
                "open."
            )
        names = [name for name, _ in Counter(filter(None, reached)).most_common()]

        def all_reach(name: str) -> bool:
            must_try = is_scout and reached[scout] != name
            fails = must_try and beacon.hear(name, port, _RETRY_SECONDS) != token
            return not any(_gather_names(world, _NOWHERE * fails))

        common = names[0] if len(names) == 1 else next(filter(all_reach, names), None)
    world.barrier()  # What answers from now on is the coordinator, not the beacon.
    return Agreed(join(common or reached[scout] or LOOPBACK, port), common is not None)


def await_start(world: Comm, root: int, address: str, seconds: float) -> None:
    """Lets the root go on to start the coordinator, and holds the others until it listens."""
    others = world.split(world.rank == root, world.rank)
    name, port = split(address)
    if world.rank != root and others.rank == 0 and port.isdecimal():
        await_listener(name, int(port), seconds)
    others.barrier()
    others.free()


def on_loopback() -> Agreed:
    return Agreed(join(LOOPBACK, reserve([0])), True)


def bypass_proxy(address: str) -> None:
    """Exempts the coordinator from gRPC's proxy alone: other downloads keep theirs."""
    if any(name.lower() in _PROXY_VARIABLES for name in os.environ):
        exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
        os.environ["no_grpc_proxy"] = f"{split(address)[0]},{exempt}".rstrip(",")  # noqa: SIM112


def split(address: str) -> tuple[str, str]:
    name, _, port = address.rpartition(":")
    return name.strip("[]"), port


def _gather_names(world: Comm, mine: str) -> list[str]:
    return [each.decode().strip() for each in world.allgather(mine.ljust(_NAME_BYTES).encode())]


def join(name: str, port: int) -> str:
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def is_port(text: str) -> bool:
    return text.isdecimal() and 0 < int(text) < 65536


def read_port(text: str) -> int:
    if not is_port(text.strip()):
        raise Error(f"JAX_COORDINATOR_PORT={text!r} is no port. Set a number from 1 to 65535.")
    return int(text)


def _bind(port: int, name: str | None = None, *, share: bool = False) -> socket.socket:
    dual = name is None and socket.has_dualstack_ipv6()
    bound = socket.socket(socket.AF_INET6 if dual or ":" in (name or "") else socket.AF_INET)
    try:
        if dual:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, share)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, share)
        bound.bind((name or "", port))
    except OSError as error:
        bound.close()
        raise Error(
            f"cannot use port {port} for JAX's coordinator ({error.strerror}). "
            "Set JAX_COORDINATOR_PORT to a free one."
        ) from None
    return bound


def listen(address: str) -> socket.socket:
    """As gRPC would, but it never shares the port with another job."""
    name, port = split(address)
    if not is_port(port):
        raise Error(f"the coordinator cannot listen at {address!r}. Write that as host:port.")
    if listens(LOOPBACK if name in ("::", "0.0.0.0", "") else name, int(port)):
        raise Error(f"another program listens at {address}. Give the coordinator a free port.")
    listener = _bind(int(port), None if name == "::" else name, share=True)
    listener.listen(socket.SOMAXCONN)
    return listener


def bind_first(ports: Iterable[int], name: str | None = None) -> socket.socket:
    *others, last = ports
    for port in others:
        with contextlib.suppress(Error):
            return _bind(port, name)
    return _bind(last, name)


def reserve(ports: Iterable[int]) -> int:
    """Holds a port, without listening, so that only a server that asks for it by number gets it."""
    bound = bind_first(ports)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reserved.append(bound)
    return int(bound.getsockname()[1])


def release_port() -> None:
    """Call it once the coordinator listens on the port that was reserved."""
    while _reserved:
        _reserved.pop().close()


def attempts(seconds: float) -> Iterator[None]:
    start = time.monotonic()
    while (waited := time.monotonic() - start) < seconds:
        yield
        time.sleep(min(1.0, 0.002 + waited / 10))


def _first_reached(hosts: list[str], port: int, token: str) -> str:
    """Tries all at once, as one that drops packets would cost a whole timeout."""
    answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def probe(name: str) -> None:
        answers.put(name if beacon.hear(name, port, _PROBE_SECONDS) == token else None)

    # A busy root may refuse a connection, or drop it.
    for _ in attempts(_RETRY_SECONDS):
        for name in hosts:
            threading.Thread(name="jaxmpi", target=probe, args=(name,), daemon=True).start()
        if reached := next(filter(None, (answers.get() for _ in hosts)), None):
            return reached
    return _NOWHERE


def await_listener(name: str, port: int, seconds: float) -> None:
    """gRPC pauses for a whole second after a refused connection."""
    for _ in attempts(seconds):
        if listens(name, port):
            return


def listens(name: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((name, port), _RETRY_SECONDS):
        return True
    return False
