"""The native collectives, on top of a running MPI."""

import os
import struct

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi.session import Session
from jaxmpi._runtime import census, cores, thread_pools, tuning
from jaxmpi._runtime.node import meet

REPORT_SECONDS = 60.0
INQUIRY_SECONDS = 1.0
_RECORD = struct.Struct("qii?3i")


class Job:
    def __init__(self, session: Session, process_id: int) -> None:
        world = session.world
        self.session, self.process_id = session, process_id
        self.knobs, native_tuning = tuning.in_effect(), tuning.for_native()
        self.node = node = meet(session, self.knobs["direct_reads"])
        self.serves_xla = False
        self.attached = False

        is_concurrent = session.library.thread_level() == "MULTIPLE"
        domains = cores.domains(cores.allowed())
        mine = _RECORD.pack(process_id, node.id, os.getpid(), is_concurrent, *domains)
        records = list(map(_RECORD.unpack, world.gather(mine)))
        ids, nodes, pids, concurrent, *_ = zip(*records, strict=True)
        if sorted(ids) != list(range(world.size)):
            absent = min(set(range(world.size)) - set(ids))
            raise Error(
                f"no rank passed process_id={absent}. The {world.size} ranks must each pass a "
                f"different one from 0 to {world.size - 1}, or leave it out."
            )
        ranks = sorted(range(world.size), key=ids.__getitem__)
        self.coordinator_rank = ranks[0]
        self.spans_nodes = len(set(nodes)) > 1

        leaders = None
        if native_tuning.may_use_library(len(set(nodes))) and all(concurrent):
            leads = next(rank for rank in ranks if nodes[rank] == node.id) == world.rank
            leaders = world.split(leads, process_id).handle
        self.native = _native.Job(
            tuning=native_tuning,
            processes=[(rank, nodes[rank], pids[rank], records[rank][-3:]) for rank in ranks],
            process=process_id,
            arena_file=node.arena,
            library=session.library.path,
            abi=session.library.constants,
            comm=world.handle,
            leaders_comm=leaders,
            shared_memory=node.shared_memory,
            single_copy=node.single_copy,
            core_cache_bytes=node.core_cache_bytes,
            shared_cache_bytes=node.shared_cache_bytes,
            timeout_seconds=settings.timeout() or 0.0,
            report_seconds=REPORT_SECONDS,
            inquiry_seconds=INQUIRY_SECONDS,
        )
        os.close(node.arena)
        if self.knobs["share_thread_pools"] == "on":
            thread_pools.limit(node.threads)

    def serve_xla(self) -> None:
        self.native.serve_xla(self.session.node.size)
        census.start(self.native)
        self.serves_xla = True
