"""Notices a rank of this node that has exited while this one waits for it to start.

MPICH's mpiexec and srun do not. The rank that exits cannot end the job either: it may be an
independent task, and does not know whether another rank will call initialize(). No launcher notices
a rank whose script has ended but which waits in mpi4py's MPI_Finalize, so that one leaves a mark.
"""

import contextlib
import fcntl
import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from jaxmpi import _native
from jaxmpi._bootstrap.launchers import ancestry
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import vendors
from jaxmpi._runtime import local_sockets
from jaxmpi._runtime.exit_status import Failure
from jaxmpi._runtime.resources import cores

_LOOK_SECONDS = 0.25
_WATCHED = 3  # By each rank, as not all have come to initialize() yet.
_LOOKS_TO_BE_SURE = 8  # The launcher may still be starting the rest.

# Linux 6.15 tells how a process ended to anyone who holds its pidfd.
_PIDFD_INFO = struct.Struct("Q52xi")
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8


@contextlib.contextmanager
def watching(launcher: Launcher, on_loss: Callable[[Failure], object]) -> Iterator[None]:
    expected, parent = launcher.local_size, launcher.parent()
    started = threading.Event()
    if parent:
        arguments = (parent.pid, expected or 0, started, on_loss)
        threading.Thread(name="jaxmpi", target=_watch, args=arguments, daemon=True).start()
    pids = _pids(launcher)
    successors = sorted(pids, key=lambda pid: (pid <= os.getpid(), pid))[:_WATCHED]
    stop = _native.watch_while_starting(_ranks(launcher, successors), vendors.LEFTOVERS)
    try:
        yield
    finally:
        started.set()
        stop()


def stopped(launcher: Launcher) -> dict[int, int]:
    """The ranks of this node that a signal or a debugger has stopped, by their process ids."""
    return _ranks(launcher, filter(ancestry.is_stopped, _pids(launcher)))


def _pids(launcher: Launcher) -> list[int]:
    """Of the other ranks. This takes a few files, where `ancestry.children` reads all of /proc."""
    with contextlib.suppress(OSError):
        if parent := launcher.parent():
            files = Path(f"/proc/{parent.pid}/task").glob("*/children")
            return list(
                {int(pid) for file in files for pid in file.read_text().split()} - {os.getpid()}
            )
    return []


def _ranks(launcher: Launcher, pids: Iterable[int]) -> dict[int, int]:
    found: dict[int, int] = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
            theirs = type(launcher)(dict(each.partition("=")[::2] for each in entries))
            found |= {pid: theirs.rank} if theirs.is_present() else {}
    return found


def pause_if_job_is_ending(launcher: Launcher) -> None:
    """Call right before MPI_Init. If a rank is missing, the launcher will soon end this one."""
    expected, parent = launcher.local_size, launcher.parent()
    if launcher.hangs_on_latecomers and expected and parent:
        for _ in range(_LOOKS_TO_BE_SURE):
            if list(ancestry.children(parent.pid).values()).count(None) >= expected:
                return
            time.sleep(_LOOK_SECONDS)


def bindings(launcher: Launcher | None) -> list[int]:
    """The cores of each rank that the launcher has on this node, as far as /proc shows them."""
    found, parent = [], launcher.parent() if launcher else None
    for pid in ancestry.children(parent.pid) if parent else ():
        with contextlib.suppress(OSError):
            found.append(cores.allowed(pid))
    return found


def mark_as_ended(launcher: Launcher) -> None:
    """The mark lasts as long as this process, and means something only to a rank that waits."""
    if parent := launcher.parent():
        with socket.socket(socket.AF_UNIX) as mark:
            if local_sockets.takes(mark, _name("ended", parent.pid)):
                mark.detach()


def _watch(
    parent: int, expected: int, started: threading.Event, on_loss: Callable[[Failure], object]
) -> None:
    with contextlib.ExitStack() as stack:
        election = stack.enter_context(socket.socket(socket.AF_UNIX))
        # One is enough to read /proc.
        while not local_sockets.takes(election, _name("watcher", parent)):
            if started.wait(_LOOK_SECONDS):
                return
        handles: dict[int, int] = {}
        short_looks = 0
        while short_looks < _LOOKS_TO_BE_SURE:
            ranks = ancestry.children(parent) if expected else {}
            for pid in ranks.keys() - handles.keys():
                with contextlib.suppress(OSError, AttributeError):  # Before Linux 5.3.
                    handles[pid] = os.pidfd_open(pid)
                    stack.callback(os.close, handles[pid])
            running = sum(status is None for status in ranks.values())
            short_looks = short_looks + 1 if running < expected or _is_marked(parent) else 0
            if started.wait(_LOOK_SECONDS):
                return
        waited = [*ranks.values(), *map(_wait_status, handles.values())]
    codes = [os.waitstatus_to_exitcode(status) for status in waited if status]
    status = next((code if code > 0 else 128 - code for code in codes), 1)
    cause = (
        f"another rank on {socket.gethostname()} exited without calling "
        "jax.distributed.initialize(), in which this rank waits for it. Its own error, if any, is "
        "above."
    )
    on_loss(Failure(status, cause))


def _name(purpose: str, parent: int) -> str:
    return f"jaxmpi-{purpose}-{os.getuid()}-{parent}"


def _is_marked(parent: int) -> bool:
    with local_sockets.connect(_name("ended", parent)) or contextlib.nullcontext() as mark:
        return mark is not None


def _wait_status(pidfd: int) -> int | None:
    try:
        answer = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
    except OSError:
        return None
    known, status = _PIDFD_INFO.unpack(answer)
    return int(status) if known & _PIDFD_INFO_EXIT else None
