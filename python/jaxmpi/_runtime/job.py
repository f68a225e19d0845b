"""Starts MPI and the native collectives on top of it."""

import os
import struct

from jaxmpi import _native
from jaxmpi._bootstrap import launchers, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi import search
from jaxmpi._bootstrap.mpi.session import Session, running_session
from jaxmpi._jax import ending as _ending
from jaxmpi._runtime import node as _node
from jaxmpi._runtime import state as _state

REPORT_SECONDS = 60.0
_RECORD = struct.Struct("qii?")


class Job:
    def __init__(self, session: Session, process_id: int) -> None:
        world = session.world
        self.session, self.process_id = session, process_id
        self.node = node = _node.meet(session)
        self.serves_xla = False

        mine = _RECORD.pack(process_id, node.id, os.getpid(), session.concurrent)
        ids, nodes, pids, concurrent = zip(*map(_RECORD.unpack, world.gather(mine)), strict=True)
        if sorted(ids) != list(range(world.size)):
            absent = min(set(range(world.size)) - set(ids))
            raise Error(
                f"no rank passed process_id={absent}. The {world.size} ranks must each pass a "
                f"different one from 0 to {world.size - 1}, or leave it out."
            )
        ranks = sorted(range(world.size), key=ids.__getitem__)
        self.coordinator_rank = ranks[0]

        leaders = None
        if len(set(nodes)) >= _native.LEAST_NODES_FOR_LIBRARY and all(concurrent):
            leads = next(rank for rank in ranks if nodes[rank] == node.id) == world.rank
            leaders = world.split(leads, process_id).handle
        self.native = _native.Job(
            processes=[(rank, nodes[rank], pids[rank]) for rank in ranks],
            process=process_id,
            arena_file=node.arena,
            library=session.library.path,
            comm=world.handle,
            leaders_comm=leaders,
            shared_memory=node.shared_memory,
            single_copy=node.single_copy,
            core_cache_bytes=node.core_cache_bytes,
            shared_cache_bytes=node.shared_cache_bytes,
            timeout_seconds=settings.timeout() or 0.0,
            report_seconds=REPORT_SECONDS,
        )
        os.close(node.arena)
        self.native.watch_neighbour()
        self.native.report_crashes()

    def serve_xla(self) -> None:
        self.native.serve_xla()
        self.serves_xla = True


def start(process_id: int | None = None, processes: int | None = None) -> Job:
    """The process's one job. The arguments default to MPI's rank and size."""
    settings.check_all()
    session = running_session(launchers.detect())
    search.check_unchanged(session.library)
    _ending.install()
    world = session.world
    if processes is not None and processes != world.size:
        raise Error(
            f"JAX's job has {processes} processes, but MPI ({session.library.path}) has "
            f"{world.size}. Start exactly those processes with one mpiexec, or set "
            "JAX_CPU_COLLECTIVES_IMPLEMENTATION=gloo."
        )
    process_id = world.rank if process_id is None else process_id
    if _state.job is None:
        _state.job = Job(session, process_id)
    elif _state.job.process_id != process_id:
        raise Error(
            f"this rank joined as process {_state.job.process_id} before, and cannot become "
            f"{process_id}. Pass the same process_id each time."
        )
    return _state.job
