"""Finds an address for JAX's coordinator that is free and that every rank can reach."""

import contextlib
import os
import queue
import socket
import threading
import time
import zlib
from collections.abc import Iterable, Iterator

from . import beacon, host
from .errors import Error
from .launchers.launcher import Launcher
from .mpi.session import Comm

LOOPBACK = "127.0.0.1"
_PROBE_SECONDS = 15
_RETRY_SECONDS = 5
_NOWHERE = "-"
_NAME_BYTES = 48  # Room for any IP address.
# The range that JAX uses under Slurm, which a site may have opened for it.
_BATCH_PORTS = range(61440, 65536)
_BATCH_TRIES = 32
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")

_reserved: list[socket.socket] = []


def agree(world: Comm, root: int, port_text: str | None, timeout: float) -> str:
    """The rank `root` picks a port, and its addresses travel over MPI.

    One rank of each node tries them, so that the root is not flooded.
    """
    networks = world.gather(host.network_id().encode())
    one_network, scout = len(set(networks)) == 1, networks.index(networks[world.rank])
    offer = None
    with contextlib.ExitStack() as stack:
        if world.rank == root:
            port = _read_port(port_text) if port_text else _reserve([0])
            offer = {"port": port, "token": os.urandom(8).hex(), "hosts": host.addresses()}
            if not one_network:
                stack.enter_context(beacon.announcing(_bind(port, share=True), str(offer["token"])))
        chosen = world.broadcast_json(offer, root)
        port, found = chosen["port"], ""
        if world.rank == scout:
            found = LOOPBACK if one_network else _first_reached(**chosen)
        reached = [
            each.decode().strip() for each in world.gather(found.ljust(_NAME_BYTES).encode())
        ]
    if _NOWHERE in reached:
        raise Error(
            f"rank {reached.index(_NOWHERE)} cannot reach rank {root} on port {port} at any of "
            f"{chosen['hosts']}. Open that port, or set JAX_COORDINATOR_PORT to one that is open."
        )
    if not one_network:
        world.barrier()  # What answers from now on is the coordinator, not the beacon.
    others = world.split(world.rank == root, world.rank)
    if world.rank != root and others.rank == 0:
        _await_listener(reached[scout], port, timeout)
    others.barrier()
    others.free()
    return _join(reached[scout], port)


@contextlib.contextmanager
def derive(launcher: Launcher, hosts: bool, port_text: str | None, timeout: float) -> Iterator[str]:
    """Without MPI: the host announces its port at the first free one that all can derive."""
    name, token = launcher.first_host, launcher.job_id
    assert name
    if port_text:
        yield _join(name, _read_port(port_text))
        return
    start = zlib.crc32(token.encode())
    ports = [_BATCH_PORTS[(start + step) % len(_BATCH_PORTS)] for step in range(_BATCH_TRIES)]
    if hosts:
        listener = _bind_first(ports, LOOPBACK if name == LOOPBACK else None)
        port = _reserve(reversed(ports))
        with beacon.announcing(listener, f"{token} {port}"):
            yield _join(name, port)
        return
    for _ in _attempts(timeout):
        for candidate in ports:
            heard, _, port_heard = beacon.hear(name, candidate, 1).rpartition(" ")
            if heard == token:
                _await_listener(name, int(port_heard), timeout)
                yield _join(name, int(port_heard))
                return
    raise Error(
        f"process 0 did not appear on {name} within {timeout} s. Check that it calls "
        "jax.distributed.initialize(), or set JAX_COORDINATOR_ADDRESS."
    )


def on_loopback() -> str:
    return _join(LOOPBACK, _reserve([0]))


def bypass_proxy(address: str) -> None:
    """Exempts the coordinator from gRPC's proxy alone: other downloads keep theirs."""
    if any(name.lower() in _PROXY_VARIABLES for name in os.environ):
        exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
        name = address.rpartition(":")[0].strip("[]")
        os.environ["no_grpc_proxy"] = f"{name},{exempt}".rstrip(",")  # noqa: SIM112


def _join(name: str, port: int) -> str:
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def _read_port(text: str) -> int:
    if not text.strip().isdecimal() or not 0 < int(text) < 65536:
        raise Error(f"JAX_COORDINATOR_PORT={text!r} is no port. Set a number from 1 to 65535.")
    return int(text)


def _bind(port: int, name: str | None = None, *, share: bool = False) -> socket.socket:
    dual = name is None and socket.has_dualstack_ipv6()
    bound = socket.socket(socket.AF_INET6 if dual else socket.AF_INET)
    try:
        if dual:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, share)
        bound.bind((name or "", port))
    except OSError as error:
        bound.close()
        raise Error(
            f"cannot use port {port} for JAX's coordinator ({error.strerror}). "
            "Set JAX_COORDINATOR_PORT to a free one."
        ) from None
    return bound


def _bind_first(ports: Iterable[int], name: str | None = None) -> socket.socket:
    *others, last = ports
    for port in others:
        with contextlib.suppress(Error):
            return _bind(port, name)
    return _bind(last, name)


def _reserve(ports: Iterable[int]) -> int:
    """Holds a port, without listening, so that only a server that asks for it by number gets it."""
    bound = _bind_first(ports)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reserved.append(bound)
    return int(bound.getsockname()[1])


def _attempts(seconds: float) -> Iterator[None]:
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
    for _ in _attempts(_RETRY_SECONDS):
        for name in hosts:
            threading.Thread(name="jaxmpi", target=probe, args=(name,), daemon=True).start()
        if reached := next(filter(None, (answers.get() for _ in hosts)), None):
            return reached
    return _NOWHERE


def _await_listener(name: str, port: int, seconds: float) -> None:
    """gRPC pauses for a whole second after a refused connection."""
    for _ in _attempts(seconds):
        with contextlib.suppress(OSError), socket.create_connection((name, port), _PROBE_SECONDS):
            return
