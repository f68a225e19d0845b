"""Recognises the launcher that started this process."""

import os
from collections.abc import Mapping, Sequence

from . import ancestry
from .flux import Flux
from .hydra import Hydra
from .intel import Intel
from .jsrun import Jsrun
from .launcher import Launcher
from .mvapich import Mvapich, Mvapich3
from .open_mpi import OpenMpi
from .pals import Pals
from .pmi import Pmi
from .pmix import Pmix
from .slurm import Slurm

# Variables are inherited, so several may match. The one whose program is the nearest ancestor
# wins; failing that, the first here: those that run inside others, or also set their variables.
ALL = (Intel, Mvapich3, Mvapich, Hydra, Jsrun, OpenMpi, Flux, Slurm, Pals, Pmix, Pmi)

_RANK_PID = "_JAXMPI_RANK_PID"
_claimed: tuple[int, Launcher | None] | None = None


def innermost(environ: Mapping[str, str], programs: Sequence[str]) -> Launcher | None:
    """`programs` are the names of the process's ancestors, the nearest first."""

    def distance(launcher: Launcher) -> int:
        found = (index for index, name in enumerate(programs) if name in launcher.programs)
        return next(found, len(programs))

    return min(_candidates(environ), key=distance, default=None)


def _candidates(environ: Mapping[str, str]) -> list[Launcher]:
    return [launcher for kind in ALL if (launcher := kind(environ)).is_present()]


def detect() -> Launcher | None:
    if _claimed and _claimed[0] == os.getpid():
        return _claimed[1]
    if not _candidates(os.environ) or is_child_of_rank():
        return None
    return innermost(dict(os.environ), [ancestor.name for ancestor in ancestry.ancestors()])


def claim() -> None:
    """Makes this process the rank, so that its children know that their variables are leftovers."""
    global _claimed
    _claimed = (os.getpid(), detect())
    os.environ[_RANK_PID] = str(os.getpid())


def why_not_a_rank() -> str | None:
    """For a process that has a rank's variables, but cannot use them."""
    if not is_child_of_rank():
        return None
    if _RANK_PID in os.environ:
        return (
            "this process was started by a rank, and cannot join that rank's job. Call "
            "jax.distributed.initialize() only under `if __name__ == '__main__':`."
        )
    return (
        "this process was started by a rank, which closed its connection to mpiexec (PMI_FD). In "
        "a wrapper, use os.execv, or pass close_fds=False to subprocess. With multiprocessing, "
        "call jax.distributed.initialize() only under `if __name__ == '__main__':`."
    )


def is_child_of_rank() -> bool:
    candidates = _candidates(os.environ)
    rank_pid = os.environ.get(_RANK_PID)
    if not candidates or rank_pid == str(os.getpid()):
        return False
    programs = {name for launcher in candidates for name in launcher.programs}
    if rank_pid is not None:
        # A rank may start a job of its own; a launcher then stands between the two.
        marks = (a for a in ancestry.ancestors() if str(a.pid) == rank_pid or a.name in programs)
        nearest = next(marks, None)
        return nearest is None or str(nearest.pid) == rank_pid
    launcher = innermost(os.environ, [ancestor.name for ancestor in ancestry.ancestors()])
    return launcher is not None and launcher.lost_connection()
