"""What the ranks of one node agree on: their shared memory, caches and cores."""

import contextlib
import ctypes
import dataclasses
import os
import socket

from jaxmpi import _native
from jaxmpi._bootstrap import beacon, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.group import Group
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._runtime import local_sockets, siblings
from jaxmpi._runtime.resources import cores, quota

# On a node with many more ranks than cores, those that spin in MPI slow the others this much.
_HANDOVER_SECONDS = 600


@dataclasses.dataclass(frozen=True)
class Node:
    id: int  # The same for the ranks that share `arena`.
    arena: int  # A file descriptor.
    shared_memory: bool
    single_copy: bool
    core_cache_bytes: int
    shared_cache_bytes: int
    ranks: int  # Of all of the launcher's jobs.
    threads: int
    cores: float
    job: str  # A name that its ranks on this node share.


def meet(comm: Group, of_others: Launcher | None, direct_reads: str) -> Node:
    """`of_others` is the launcher, if it has ranks outside this job."""
    rank = comm.launcher_rank
    launched = siblings.bindings(of_others) if comm.rank == 0 else []
    token = os.urandom(16).hex()
    probe = ctypes.create_string_buffer(token.encode())
    peers = comm.allgather_json(
        {
            "rank": rank,
            "pid": os.getpid(),
            "token": token,
            "job": os.urandom(8).hex(),
            "address": ctypes.addressof(probe),
            "cores": hex(cores.allowed()),
            "launched": list(map(hex, launched)),
            "quotas": quota.limits(),
            "caches": cores.caches(max(comm.size, len(launched))) if comm.rank == 0 else None,
            "shares": settings.shared_memory(),
        }
    )
    # Other jobs of the launcher use these cores too.
    masks = max([peer["cores"] for peer in peers], peers[0]["launched"], key=len)
    bindings = [int(mask, 16) for mask in masks]
    threads = cores.fair_share(cores.allowed(), bindings)
    quotas = [peer["quotas"] for peer in peers]
    quotas += quotas[:1] * (len(bindings) - len(peers))
    threads = quota.fair_share(threads, quotas[comm.rank], quotas)
    core_cache, shared_cache = peers[0]["caches"]

    arena = None
    shares = all(peer["shares"] for peer in peers)
    single_copy, sharers = False, [peers[comm.rank]]
    if shares:
        peer = peers[(comm.rank + 1) % comm.size]
        # A site may forbid the very attempt.
        read = direct_reads != "off" and _native.read_process(
            peer["pid"], peer["address"], len(token)
        )
        with contextlib.ExitStack() as serving:
            arena = _hand_over_arena(comm, f"\0jaxmpi-{peers[0]['token']}", serving)
            results = comm.allgather(bytes([arena is not None, read == peer["token"].encode()]))
        single_copy = all(reads for has_arena, reads in results if has_arena)
        if direct_reads == "on" and not single_copy:
            raise Error(
                "JAXMPI_TUNE asks for direct_reads=on, but this kernel does not let ranks read "
                "each other's memory. Take that knob out."
            )
        left_out = [peer["rank"] for peer, (has, _) in zip(peers, results, strict=True) if not has]
        if arena is not None:
            sharers = [peer for peer in peers if peer["rank"] not in left_out]
        if left_out and comm.rank == 0:
            settings.say(
                f"ranks {left_out} cannot share memory with rank {rank} on the same node (are "
                "they in containers with a network of their own?); they use MPI instead"
            )
    settings.explain(
        f"shared memory: {arena is not None}, single copy: {single_copy}, threads: {threads}"
    )
    return Node(
        id=sharers[0]["rank"],
        arena=_native.create_arena() if arena is None else arena,
        shared_memory=arena is not None,
        single_copy=single_copy and arena is not None,
        core_cache_bytes=core_cache,
        shared_cache_bytes=shared_cache,
        ranks=len(bindings),
        threads=threads,
        cores=cores.share(cores.allowed(), bindings),
        job=peers[0]["job"],
    )


def _hand_over_arena(comm: Group, name: str, serving: contextlib.ExitStack) -> int | None:
    """The arena has no name in any file system, so its descriptor travels over a socket."""
    if comm.rank == 0:
        arena = _native.create_arena()

        def give(connection: socket.socket) -> None:
            if local_sockets.is_own_user(connection):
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
