"""jaxmpi.initialize(). JAX is imported only when it is called."""

import contextvars
import sys
from typing import Any

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.private import releases

_FROM_COMM = ("num_processes", "process_id", "cluster_detection_method")


def initialize(comm: Any, **kwargs: Any) -> None:
    """Makes a JAX job of the ranks of an mpi4py communicator, in their order.

    All of them call this in place of `jax.distributed.initialize()`, which gets the `kwargs`.
    """
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        given = "MPI.COMM_NULL" if mpi and comm == mpi.COMM_NULL else type(comm).__name__
        raise Error(
            f"jaxmpi.initialize() takes an intracommunicator of mpi4py, not {given}. Pass "
            "MPI.COMM_WORLD or the result of its Split(), and only on the ranks that are in it."
        )
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise Error("MPI is not running. Call jaxmpi.initialize() after MPI.Init_thread().")
    if name := next((name for name in _FROM_COMM if name in kwargs), None):
        raise Error(f"jaxmpi.initialize() takes the job from `comm`. Leave {name} out.")

    import jax

    if problem := _why_jaxmpi_is_off(jax.__version__):
        raise Error(f"jaxmpi.initialize() cannot run, as {problem}.")
    from jaxmpi._jax.start.initialize import given_communicator

    context = contextvars.copy_context()
    context.run(given_communicator.set, mpi._handleof(comm))
    context.run(jax.distributed.initialize, num_processes=comm.size, process_id=comm.rank, **kwargs)


def _why_jaxmpi_is_off(version: str) -> str | None:
    if settings.disabled():
        return "JAXMPI_DISABLE is set. Unset it"
    if problem := releases.age_problem(version):
        return f"{problem}. Upgrade jax"
    from jaxmpi._jax.private import names

    name = names.missing()
    return name and f"jax {version} lacks {name}. Upgrade jaxmpi"
