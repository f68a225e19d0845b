"""What the ranks of one node agree on: their shared memory, caches and cores."""

import contextlib
import ctypes
import dataclasses
import os
import socket
import struct

from jaxmpi import _native
from jaxmpi._bootstrap import beacon, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi.session import Comm, Session
from jaxmpi._runtime import cores, quota

_HANDOVER_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class Node:
    id: int  # The same for the ranks that share `arena`.
    arena: int  # A file descriptor.
    shared_memory: bool
    single_copy: bool
    core_cache_bytes: int
    shared_cache_bytes: int
    threads: int


def meet(session: Session, direct_reads: str) -> Node:
    comm, rank = session.node, session.world.rank
    token = os.urandom(16).hex()
    probe = ctypes.create_string_buffer(token.encode())
    peers = comm.gather_json(
        {
            "rank": rank,
            "pid": os.getpid(),
            "token": token,
            "address": ctypes.addressof(probe),
            "cores": hex(cores.allowed()),
            "quotas": quota.limits(),
            "caches": cores.caches(comm.size) if comm.rank == 0 else None,
            "shares": settings.shared_memory(),
        }
    )
    threads = cores.fair_share(cores.allowed(), [int(peer["cores"], 16) for peer in peers])
    quotas = [peer["quotas"] for peer in peers]
    threads = quota.fair_share(threads, quotas[comm.rank], quotas)
    core_cache, shared_cache = peers[0]["caches"]

    arena = None
    shares = all(peer["shares"] for peer in peers)
    single_copy = False
    if shares:
        peer = peers[(comm.rank + 1) % comm.size]
        # A site may forbid the very attempt.
        read = direct_reads != "off" and _native.read_process(
            peer["pid"], peer["address"], len(token)
        )
        with contextlib.ExitStack() as serving:
            arena = _hand_over_arena(comm, f"\0jaxmpi-{peers[0]['token']}", serving)
            results = comm.gather(bytes([arena is not None, read == peer["token"].encode()]))
        single_copy = all(reads for has_arena, reads in results if has_arena)
        if direct_reads == "on" and not single_copy:
            raise Error(
                "JAXMPI_TUNE asks for direct_reads=on, but this kernel does not let ranks read "
                "each other's memory. Take that knob out."
            )
        left_out = [peer["rank"] for peer, (has, _) in zip(peers, results, strict=True) if not has]
        if left_out and comm.rank == 0:
            settings.say(
                f"ranks {left_out} cannot share memory with rank {rank} on the same node (are "
                "they in containers with a network of their own?); they use MPI instead"
            )
    settings.explain(
        f"shared memory: {arena is not None}, single copy: {single_copy}, threads: {threads}"
    )
    if arena is None:
        return Node(rank, _native.create_arena(), False, False, core_cache, shared_cache, threads)
    return Node(peers[0]["rank"], arena, True, single_copy, core_cache, shared_cache, threads)


def _hand_over_arena(comm: Comm, name: str, serving: contextlib.ExitStack) -> int | None:
    """The arena has no name in any file system, so its descriptor travels over a socket."""
    if comm.rank == 0:
        arena = _native.create_arena()

        def give(connection: socket.socket) -> None:
            if _peer_user(connection) == os.geteuid():
                socket.send_fds(connection, [b"."], [arena])

        listener = socket.socket(socket.AF_UNIX)
        listener.bind(name)
        serving.enter_context(beacon.serving(listener, give))
        comm.barrier()
        return arena
    comm.barrier()
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(name)  # Before the timeout is set, or a full queue is an error.
            connection.settimeout(_HANDOVER_SECONDS)
            return next(iter(socket.recv_fds(connection, 1, 1)[1]), None)
    except OSError:
        return None


def _peer_user(connection: socket.socket) -> int:
    credentials = struct.Struct("iII")
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    return int(credentials.unpack(raw)[1])
