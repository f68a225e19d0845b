"""The running MPI, and its communicators. Whoever started it ends it."""

import ctypes
import itertools
import os
import time
from collections.abc import Sequence
from typing import Any

from .. import settings
from ..errors import Error
from ..group import Group
from ..launchers.launcher import Launcher
from . import signals, vendors
from .library import Library

# Launchers drop the output that they have not yet read when told to abort.
_OUTPUT_SECONDS = 0.25
_GROUP_TAG = 19021  # Any will do that a thread of the script does not use for the same call.


class Comm(Group):
    def __init__(self, library: Library, handle: Any) -> None:
        self._library, self._handle = library, handle
        self._byte = library.handle("byte")
        self.handle: int = handle.value & (2**64 - 1)
        self.rank = library.ask("MPI_Comm_rank", handle)
        self.size = library.ask("MPI_Comm_size", handle)
        self.launcher_rank = library.ask("MPI_Comm_rank", library.handle("world"))

    def _derive(self, function: str, *arguments: object) -> "Comm":
        handle = self._library.abi.handle_type()
        self._library.call(function, self._handle, *arguments, ctypes.byref(handle))
        self._library.call("MPI_Comm_set_errhandler", handle, self._library.handle("errors_return"))
        return Comm(self._library, handle)

    def duplicate(self) -> "Comm":
        return self._derive("MPI_Comm_dup")

    def split(self, colour: int, key: int) -> "Comm":
        return self._derive("MPI_Comm_split", colour, key)

    def split_by_node(self) -> "Comm":
        shared, info = self._library.constants["type_shared"], self._library.handle("info_null")
        return self._derive("MPI_Comm_split_type", shared, self.rank, info)

    def among(self, ranks: Sequence[int]) -> "Comm":
        """Only these ranks call it."""
        call, (whole, part) = self._library.call, (self._library.abi.handle_type() for _ in "12")
        call("MPI_Comm_group", self._handle, ctypes.byref(whole))
        members = (ctypes.c_int * len(ranks))(*ranks)
        call("MPI_Group_incl", whole, len(ranks), members, ctypes.byref(part))
        made = self._derive("MPI_Comm_create_group", part, _GROUP_TAG)
        for group in (whole, part):
            call("MPI_Group_free", ctypes.byref(group))
        return made

    def make_errors_fatal(self) -> None:
        self._library.call(
            "MPI_Comm_set_errhandler", self._handle, self._library.handle("errors_are_fatal")
        )

    def free(self) -> None:
        self._library.call("MPI_Comm_free", ctypes.byref(self._handle))

    def barrier(self) -> None:
        self._library.call("MPI_Barrier", self._handle)

    def allgather(self, mine: bytes) -> list[bytes]:
        size, byte = len(mine), self._byte
        buffer = ctypes.create_string_buffer(size * self.size)
        self._library.call("MPI_Allgather", mine, size, byte, buffer, size, byte, self._handle)
        everyones = buffer.raw
        return [everyones[at : at + size] for at in range(0, len(everyones), size)]

    def gather(self, mine: bytes, root: int) -> list[bytes]:
        sizes = list(map(int.from_bytes, self.allgather(len(mine).to_bytes(4))))
        sizes *= self.rank == root
        starts = list(itertools.accumulate(sizes, initial=0))
        buffer, ints, byte = (
            ctypes.create_string_buffer(starts[-1]),
            ctypes.c_int * len(starts),
            self._byte,
        )
        layout = ints(*sizes), ints(*starts)
        self._library.call(
            "MPI_Gatherv", mine, len(mine), byte, buffer, *layout, byte, root, self._handle
        )
        everyones = buffer.raw
        return [everyones[start:end] for start, end in itertools.pairwise(starts)]

    def broadcast(self, data: bytes, root: int) -> bytes:
        size = ctypes.c_int(len(data))
        self._library.call("MPI_Bcast", ctypes.byref(size), 4, self._byte, root, self._handle)
        buffer = ctypes.create_string_buffer(data if self.rank == root else b"", size.value)
        self._library.call("MPI_Bcast", buffer, size, self._byte, root, self._handle)
        return buffer.raw


class Session:
    """Its owner calls `start`, and at last `finalize` or `abort`, even if `start` has failed."""

    everyone: Comm  # MPI_COMM_WORLD, on which other jobs make calls of their own.
    world: Comm  # The ranks of this JAX job.
    node: Comm

    def __init__(self, library: Library, launcher: Launcher | None) -> None:
        self.library, self.launcher = library, launcher
        self._started_by: int | None = None  # A process id, unless other code started MPI.
        settings.explain(f"MPI library: {library}, {library.origin}")

    def start(self) -> None:
        """For a job of all ranks."""
        self.start_library()
        self.join(self.everyone)

    def start_library(self) -> None:
        library = self.library
        with signals.preserved():
            if not library.initialized():
                library.initialize(self.launcher)
                self._started_by = os.getpid()
                # An mpi4py that is imported later would otherwise look for an MPI of its own.
                os.environ.setdefault("MPI4PY_LIBMPI", library.path)
        library.admit_tools()
        check_usable(library)
        everyone = Comm(library, library.handle("world"))
        if self.launcher:
            _check_place(everyone, library, self.launcher)
        self.everyone = everyone

    def join(self, members: Comm | Sequence[int]) -> None:
        """Gives the job a communicator of its own, so that no message matches the script's."""
        with signals.preserved():
            if isinstance(members, Comm):
                self.world = members.duplicate()
            else:
                self.world = self.everyone.among(members)
            self.node = self.world.split_by_node()
            self.node.barrier()
        if self.is_whole():
            vendors.unlink_shared_memory()

    def is_whole(self) -> bool:
        return self.world.size == self.everyone.size

    def finalize(self) -> None:
        if self._started_by == os.getpid() and not self.library.finalized():
            self.library.call("MPI_Finalize")

    def is_running(self) -> bool:
        return hasattr(self, "everyone") or self._started_by is not None


def abort(session: Session | None, launcher: Launcher | None, status: int) -> None:
    """Asks for the whole job to be ended. Returns if there is nobody to ask."""
    time.sleep(_OUTPUT_SECONDS)
    is_first = bool(launcher and launcher.keeps_status_better_than_mpi)
    if launcher and is_first:
        launcher.abort(status)
    if session and session.is_running() and not session.library.finalized():
        world = session.library.handle("world")
        if launcher is None or session.library.ask("MPI_Comm_size", world) > 1:
            session.library.call("MPI_Abort", world, status)
    if launcher and not is_first:
        launcher.abort(status)


def check_usable(library: Library) -> None:
    if library.finalized():
        raise Error("MPI has been finalized already. Call MPI_Finalize later, or not at all.")
    if library.initialized() and (level := library.thread_level()) in ("SINGLE", "FUNNELED"):
        raise Error(
            f"{library} runs at MPI_THREAD_{level}, but XLA calls it from several threads and "
            "needs MPI_THREAD_SERIALIZED or more. Leave mpi4py.rc.thread_level at 'multiple', "
            "or use an MPI that was built with threads. With MVAPICH, set MV2_ENABLE_AFFINITY=0 "
            "(version 2) or MVP_ENABLE_AFFINITY=0 (version 3)."
        )


def _check_place(world: Comm, library: Library, launcher: Launcher) -> None:
    if world.rank != launcher.rank or world.size != (launcher.size or world.size):
        cause = (
            "they belong to different MPIs. Use that library's own mpiexec, or set JAXMPI_LIBRARY "
            f"to the launcher's library. {launcher.remedy}"
        )
        raise Error(
            f"{launcher.title} started rank {launcher.rank} of {launcher.size or 'several'}, but "
            f"{library} says rank {world.rank} of {world.size}: "
            f"{cause.strip() if launcher.offers else launcher.why_no_pmi()}"
        )
