"""Keeps a task that has ended well from costing the launcher's other tasks their lives.

Ranks that have started MPI wait for each other in MPI_Finalize. This is for those that have not.
"""

import functools
import os
import socket

from jaxmpi._bootstrap import settings, uncaught
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import search
from jaxmpi._runtime import local_sockets
from jaxmpi._runtime.report import output

_launcher: Launcher | None = None


def stay_for(launcher: Launcher, processes: int | None) -> None:
    """Call it once JAX's job of that many processes has started."""
    global _launcher
    if _launcher or not launcher.batch or search.in_process():
        return
    _launcher = launcher
    is_part = processes != launcher.size
    if is_part and launcher.rank == 0 and (warning := launcher.why_early_exits_harm()):
        settings.say(warning)


def await_at_exit() -> None:
    if _launcher and not uncaught.exception() and not search.in_process():
        # The job's time may run out meanwhile.
        output.flush_streams()
        output.flush_open_files()
        _launcher.await_other_tasks(functools.partial(_explain_wait, _launcher))


def _explain_wait(launcher: Launcher, explanation: str) -> None:
    """Once on each node, as many tasks may wait. The name stays taken while this one lives."""
    with socket.socket(socket.AF_UNIX) as claim:
        if local_sockets.takes(claim, f"jaxmpi-waits-{os.getuid()}-{os.getppid()}"):
            claim.detach()
            settings.say(f"rank {launcher.rank} has finished. {explanation}")
