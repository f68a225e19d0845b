"""Finds the ranks of a JAX job that is only a part of the launcher's.

The other ranks make no call for it, so MPI cannot tell. JAX's coordinator does.
"""

from jaxmpi._bootstrap.errors import Error
from jaxmpi._runtime.failure_detector import Store

GLOO = "set JAX_CPU_COLLECTIVES_IMPLEMENTATION=gloo"
NEEDS_ALL = (
    "MPI starts only once all of the launcher's ranks have started it, also those outside this JAX "
    f"job. Have those run `from mpi4py import MPI`, or {GLOO}."
)
_KEY = "jaxmpi/members"


def find(store: Store, process: int, processes: int, own_rank: int) -> list[int]:
    """The launcher's rank of each process."""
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
