"""The native collectives, on top of a running MPI or, on one node, without one."""

import functools
import os
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.group import Group
from jaxmpi._bootstrap.mpi.session import Session
from jaxmpi._runtime import local_sockets, tuning
from jaxmpi._runtime.node import meet
from jaxmpi._runtime.report import hangs, threads, words
from jaxmpi._runtime.resources import cores, thread_pools
from jaxmpi._runtime.status_service import StatusService

if TYPE_CHECKING:
    from jaxmpi._runtime.report.profile.profiler import Profiler

REPORT_SECONDS = 60.0
LONG_WAIT_SECONDS = 1.0
_LONGEST_COMMAND = 80
_RECORD = struct.Struct("qiii?3i")


class Job:
    def __init__(self, peers: Session | Group, process_id: int) -> None:
        self.mpi = mpi = peers if isinstance(peers, Session) else None
        world, on_node = (peers, peers) if isinstance(peers, Group) else (peers.world, peers.node)
        self.world, self.process_id = world, process_id
        self.is_whole = mpi.is_whole() if mpi else world.launcher_rank == world.rank
        self.knobs, native_tuning = tuning.in_effect(), tuning.for_native()
        of_others = mpi.launcher if mpi and not self.is_whole else None
        self.node = node = meet(on_node, of_others, self.knobs["direct_reads"])
        self.serves_xla = False
        self.attached = False
        self.profiler: Profiler | None = None
        self._profile_folder = settings.profile()

        is_concurrent = bool(mpi and mpi.library.thread_level() == "MULTIPLE")
        domains = cores.domains(cores.allowed())
        mine = (process_id, world.launcher_rank, node.id, os.getpid(), is_concurrent, *domains)
        records = list(map(_RECORD.unpack, world.allgather(_RECORD.pack(*mine))))
        ids, names, nodes, pids, concurrent, *_ = zip(*records, strict=True)
        if sorted(ids) != list(range(world.size)):
            absent = min(set(range(world.size)) - set(ids))
            raise Error(
                f"no rank passed process_id={absent}. The {world.size} ranks must each pass a "
                f"different one from 0 to {world.size - 1}, or leave it out."
            )
        ranks = sorted(range(world.size), key=ids.__getitem__)
        self._ranks = [names[rank] for rank in ranks]  # The launcher's, for each process.
        self.coordinator_rank = ranks[0]
        self.spans_nodes = len(set(nodes)) > 1

        self._in_order, self._for_scalapack, for_native = world, None, None
        if mpi:
            in_order = mpi.world if list(ids) == sorted(ids) else mpi.world.split(0, process_id)
            self._in_order, leaders = in_order, None
            if native_tuning.may_use_library(len(set(nodes))) and all(concurrent):
                leads = next(rank for rank in ranks if nodes[rank] == node.id) == world.rank
                leaders = mpi.world.split(leads, process_id).handle
            self._for_scalapack = in_order.duplicate() if all(concurrent) else None
            for_native = (mpi.library.address, mpi.library.constants, in_order.handle, leaders)
        # JAX's side sets this. Its handlers for LAPACK take the matrices that have bad numbers.
        self.lapack_handlers: Callable[[], dict[str, object]] = dict
        self.load_scalapack = functools.cache(self._load_scalapack)
        self.native = _native.Job(
            tuning=native_tuning,
            processes=[(names[at], nodes[at], pids[at], records[at][-3:]) for at in ranks],
            process=process_id,
            arena_file=node.arena,
            mpi=for_native,
            shared_memory=node.shared_memory,
            single_copy=node.single_copy,
            core_cache_bytes=node.core_cache_bytes,
            shared_cache_bytes=node.shared_cache_bytes,
            timeout_seconds=settings.timeout() or 0.0,
            report_seconds=REPORT_SECONDS,
            long_wait_seconds=LONG_WAIT_SECONDS,
            most_events=self._events_to_keep(),
        )
        os.close(node.arena)
        if self.knobs["share_thread_pools"] == "on":
            thread_pools.limit(node.threads)

        self.status = status = StatusService(self.native.status())
        self._asks_over_mpi = self.spans_nodes and all(concurrent)
        status.facts.update(doing=hangs.doing, threads=threads.sample, profile=str)
        status.tasks["failure"] = str  # These two are empty until a profiler takes them over.
        status.tasks["hang report"] = lambda: hangs.report(status.collect("doing"))
        command = words.one_line(" ".join(sys.orig_argv))[:_LONGEST_COMMAND]
        title = f"{world.size} rank{'s' * (world.size > 1)} of `{command}`:"
        status.start(local_sockets.listen(node.job, process_id), title)

    def _load_scalapack(self) -> bool:
        from jaxmpi._runtime import scalapack

        try:
            if not (self.mpi and self._for_scalapack):
                raise scalapack.NotFound("ScaLAPACK needs MPI at MPI_THREAD_MULTIPLE.")
            found = scalapack.find(self.mpi.library)
        except scalapack.NotFound as error:
            settings.explain(str(error))
            return False
        settings.explain(f"ScaLAPACK: {found}")
        self._for_scalapack.make_errors_fatal()  # ScaLAPACK ignores what MPI returns.
        _native.use_scalapack(found.functions, self._for_scalapack.handle, self.lapack_handlers())
        return True

    def _events_to_keep(self) -> int:
        if not self._profile_folder:
            return 0
        from jaxmpi._runtime.report.profile import part

        return part.most_events(len(self._ranks))

    def mpi_is_finalized(self) -> bool:
        return bool(self.mpi and self.mpi.library.finalized())

    def resume(self) -> None:
        """At the start, and if the script connects again after shutdown()."""
        self.native.status().use_mpi(self._asks_over_mpi)
        self.native.allow_exit(False)
        if self.profiler:
            self.profiler.is_over, self.profiler.ended_at = False, None

    def serve_xla(self) -> None:
        self.native.serve_xla(self.node.ranks)
        self.serves_xla = True
        if self._profile_folder:
            from jaxmpi._runtime.report.profile.profiler import Profiler

            own = "" if self.is_whole else f"job-of-rank-{self._ranks[0]}"
            self.profiler = Profiler(
                Path(self._profile_folder, own),
                self.native,
                self.status,
                self._in_order,
                self._ranks,
                self.node.cores,
            )
