"""Finds the ranks of a JAX job, which may be only a part of the launcher's."""

from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import session
from jaxmpi._runtime.jax_side import Jax, Store

GLOO = "set JAX_CPU_COLLECTIVES_IMPLEMENTATION=gloo"
NEEDS_ALL = (
    "MPI starts only once all of the launcher's ranks have started it, also those outside this JAX "
    f"job. Have those run `from mpi4py import MPI`, or {GLOO}."
)
_KEY = "jaxmpi/members"


def is_part(jax: Jax, launcher: Launcher | None) -> bool:
    """Whether JAX's job is not the launcher's."""
    size = launcher.size if launcher else None
    return jax.processes not in (None, size or jax.processes)


def join(jax: Jax, mpi: session.Session) -> bool:
    """False for such a part, until JAX has connected it."""
    size = mpi.everyone.size
    if jax.communicator is not None:
        mpi.join(session.Comm(mpi.library, mpi.library.abi.handle_type(jax.communicator)))
    elif jax.processes is None or jax.processes == size:
        mpi.join(mpi.everyone)
    elif jax.processes > size:
        raise Error(
            f"JAX's job has {jax.processes} processes, but MPI ({mpi.library.path}) has "
            f"{size}. Start all of those processes with one mpiexec, or {GLOO}."
        )
    elif jax.is_connected():
        assert jax.process_id is not None
        mpi.join(_find(jax.store(), jax.process_id, jax.processes, mpi.everyone.rank))
    else:
        jax.check_part_of(size)
        return False
    return True


def _find(store: Store, process: int, processes: int, own_rank: int) -> list[int]:
    """The launcher's rank of each process. The other ranks make no call, so MPI cannot tell."""
    store.put(f"{_KEY}/{process}", str(own_rank))
    if process == 0:
        store.put(_KEY, " ".join(store.get(f"{_KEY}/{each}") for each in range(processes)))
    ranks = list(map(int, store.get(_KEY).split()))
    if len(set(ranks)) < processes:
        raise Error(
            "the processes of JAX's job come from several launchers, whose MPIs cannot reach each "
            f"other. Start them with one mpiexec, or {GLOO}."
        )
    return ranks
