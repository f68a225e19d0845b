"""Recognises the launcher that started this process."""

import itertools
import os
import zlib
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

_RANK_PID = "_JAXMPI_RANK_PID"  # And then digests: of the batch job, and of each launcher.
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "FLUX_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_claimed: tuple[int, Launcher | None] | None = None


def innermost(environ: Mapping[str, str], programs: Sequence[str]) -> Launcher | None:
    """`programs` are the names of the process's ancestors, the nearest first."""

    def distance(launcher: Launcher) -> int:
        found = (index for index, name in enumerate(programs) if name in launcher.programs)
        return next(found, len(programs))

    return min(_candidates(environ), key=distance, default=None)


def _present(environ: Mapping[str, str]) -> list[Launcher]:
    return [launcher for kind in ALL if (launcher := kind(environ)).is_present()]


def _candidates(environ: Mapping[str, str]) -> list[Launcher]:
    """Not those whose variables a rank has left to a child, or to a job that it has submitted."""
    present = _present(environ)
    pid, *marks = environ.get(_RANK_PID, "").split(",")
    if not marks or (pid, marks[0]) == (str(os.getpid()), _batch_job(environ)):
        return present
    # A rank may start a job of its own; a launcher then stands between the two.
    below_rank = itertools.takewhile(lambda each: str(each.pid) != pid, ancestry.ancestors())
    names = {each.name for each in below_rank}
    is_same_job = marks[0] == _batch_job(environ)  # A batch script's parent is Slurm's too.
    return [
        each
        for each in present
        if _mark(each) not in marks
        or (names & set(each.programs) and (is_same_job or not each.batch))
    ]


def _batch_job(environ: Mapping[str, str]) -> str:
    return str(zlib.crc32(ascii([environ.get(name) for name in _JOB_VARIABLES]).encode()))


def _mark(launcher: Launcher) -> str:
    """It differs for the ranks of another launch, except under some MPIs' own launchers."""
    names = (*launcher.rank_variables, *launcher.required)
    return str(zlib.crc32(ascii([launcher.launch_id, *map(launcher.environ.get, names)]).encode()))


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
    marks = map(_mark, _present(os.environ))
    os.environ[_RANK_PID] = ",".join([str(os.getpid()), _batch_job(os.environ), *marks])


def why_not_a_rank() -> str | None:
    """For a process that has a rank's variables, but cannot use them."""
    if not is_child_of_rank():
        return None
    if not _candidates(os.environ):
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
    if not _candidates(os.environ):
        _, *marks = os.environ.get(_RANK_PID, "").split(",")
        return len(marks) > 1 and marks[0] == _batch_job(os.environ)
    launcher = innermost(os.environ, [ancestor.name for ancestor in ancestry.ancestors()])
    return launcher is not None and launcher.lost_connection()
