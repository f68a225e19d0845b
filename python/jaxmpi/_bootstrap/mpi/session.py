"""The running MPI, and the few exchanges that starting a job needs. Whoever started it ends it."""

import atexit
import ctypes
import json
import os
import sys
import time
from typing import Any

from .. import launchers, settings
from ..errors import Error
from ..launchers.launcher import Launcher
from . import search, vendors
from .library import Library

# Launchers drop the output that they have not yet read when told to abort.
_OUTPUT_SECONDS = 0.25


class Comm:
    def __init__(self, library: Library, handle: Any) -> None:
        self._library, self._handle = library, handle
        self._byte = library.handle(library.abi.byte)
        self.handle: int = handle.value & (2**64 - 1)
        self.rank = library.ask("MPI_Comm_rank", handle)
        self.size = library.ask("MPI_Comm_size", handle)

    def _derive(self, function: str, *arguments: object) -> "Comm":
        handle = self._library.abi.handle_type()
        self._library.call(function, self._handle, *arguments, ctypes.byref(handle))
        errors_return = self._library.handle(self._library.abi.errors_return)
        self._library.call("MPI_Comm_set_errhandler", handle, errors_return)
        return Comm(self._library, handle)

    def duplicate(self) -> "Comm":
        return self._derive("MPI_Comm_dup")

    def split(self, colour: int, key: int) -> "Comm":
        return self._derive("MPI_Comm_split", colour, key)

    def split_by_node(self) -> "Comm":
        abi = self._library.abi
        info = self._library.handle(abi.info_null)
        return self._derive("MPI_Comm_split_type", abi.type_shared, self.rank, info)

    def barrier(self) -> None:
        self._library.call("MPI_Barrier", self._handle)

    def gather(self, mine: bytes) -> list[bytes]:
        """Every rank gets every rank's bytes, which must be equally long."""
        size, byte = len(mine), self._byte
        buffer = ctypes.create_string_buffer(size * self.size)
        self._library.call("MPI_Allgather", mine, size, byte, buffer, size, byte, self._handle)
        everyones = buffer.raw
        return [everyones[at : at + size] for at in range(0, len(everyones), size)]

    def gather_json(self, mine: object) -> list[Any]:
        text = json.dumps(mine).encode()
        longest = max(int.from_bytes(size) for size in self.gather(len(text).to_bytes(4)))
        return [json.loads(each) for each in self.gather(text.ljust(longest))]

    def broadcast_json(self, value: object, root: int) -> Any:
        text = json.dumps(value).encode()
        size = ctypes.c_int(len(text))
        self._library.call("MPI_Bcast", ctypes.byref(size), 4, self._byte, root, self._handle)
        buffer = ctypes.create_string_buffer(text if self.rank == root else b"", size.value)
        self._library.call("MPI_Bcast", buffer, size, self._byte, root, self._handle)
        return json.loads(buffer.raw)


class Session:
    def __init__(self, library: Library, launcher: Launcher | None) -> None:
        global _started
        self.library = library
        settings.explain(f"MPI library: {library}, {library.origin}")
        if not library.initialized():
            vendors.prepare(library.path, library.version)
            library.ask("MPI_Init_thread", None, None, library.abi.thread_levels[-1])
            _started = (os.getpid(), library)
            # An mpi4py that is imported later would otherwise look for an MPI of its own.
            os.environ.setdefault("MPI4PY_LIBMPI", library.path)
        check_usable(library)
        self.concurrent = library.thread_level() == "MULTIPLE"
        everyone = Comm(library, library.handle(library.abi.world))
        if launcher:
            _check_place(everyone, library, launcher)
        self.world = everyone.duplicate()  # Our messages never match the script's own.
        self.node = self.world.split_by_node()
        self.node.barrier()
        vendors.unlink_shared_memory()


_session: Session | None = None
_started: tuple[int, Library] | None = None  # By which process, if it was us.
_ends_itself = True


def running_session(launcher: Launcher | None) -> Session:
    global _session
    if _session is None:
        launchers.claim()
        _session = Session(search.find(launcher), launcher)
        if _ends_itself:
            atexit.register(_at_exit)
    return _session


def check_usable(library: Library) -> None:
    if library.finalized():
        raise Error("MPI has been finalized already. Call MPI_Finalize later, or not at all.")
    if library.initialized() and (level := library.thread_level()) in ("SINGLE", "FUNNELED"):
        raise Error(
            f"{library} runs at MPI_THREAD_{level}, but XLA calls it from several threads and "
            "needs MPI_THREAD_SERIALIZED or more. Leave mpi4py.rc.thread_level at 'multiple', "
            "or use an MPI that was built with threads."
        )


def _check_place(world: Comm, library: Library, launcher: Launcher) -> None:
    if world.rank != launcher.rank or world.size != (launcher.size or world.size):
        raise Error(
            f"{launcher.title} started rank {launcher.rank} of {launcher.size or 'several'}, but "
            f"{library} says rank {world.rank} of {world.size}: they belong to different MPIs. "
            "Use that library's own mpiexec, or set JAXMPI_LIBRARY to the launcher's library. "
            f"{launcher.remedy}".strip()
        )


def leave_ending_to_caller() -> None:
    """The caller will use `finalize` or `abort`."""
    global _ends_itself
    _ends_itself = False


def finalize() -> None:
    if _started and _started[0] == os.getpid() and not _started[1].finalized():
        _started[1].call("MPI_Finalize")


def abort(launcher: Launcher | None, status: int) -> None:
    """Asks for the whole job to be ended. Returns if there is nobody to ask."""
    time.sleep(_OUTPUT_SECONDS)
    library = _session.library if _session else _started and _started[1]
    if library and not library.finalized():
        world = library.handle(library.abi.world)
        if launcher is None or library.ask("MPI_Comm_size", world) > 1:
            library.call("MPI_Abort", world, status)
    if launcher:
        launcher.abort(status)


def _at_exit() -> None:
    if getattr(sys, "last_value", None) is None:
        finalize()
    elif launcher := launchers.detect():
        sys.stdout.flush()
        abort(launcher, 1)  # MPI_Finalize would wait for ranks that wait for this one.
