"""Connects jaxmpi to a JAX that has just been imported. Nothing acts before initialize()."""

import atexit
import functools
import sys
from collections.abc import Callable
from typing import Any

from jaxmpi._bootstrap import launchers
from jaxmpi._jax import changes
from jaxmpi._jax.private import distributed
from jaxmpi._jax.start import choice, mesh


def install() -> None:
    choice.watch()
    changes.INITIALIZE.wrap(_initialize)
    distributed.set_cpu_factory(changes.CPU_CLIENT.wrap(_make_cpu_client))
    if launchers.detect():
        changes.MAKE_MESH.wrap(mesh.make_mesh)
    # Registered now, it runs after the script's own handlers and before JAX's.
    atexit.register(_at_exit)


def _initialize(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    from jaxmpi._jax.start.initialize import initialize

    initialize(original, *args, **kwargs)


def _make_cpu_client(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    make = functools.partial(original, *args, **kwargs)
    if distributed.distributed_state().client is None:
        choice.note_first_use()
        return make()
    from jaxmpi._jax.start import backend, connection
    from jaxmpi._runtime.rank import this_rank

    has_own_collectives = any(value is not None for value in (*args, *kwargs.values()))
    on_mpi = not has_own_collectives and distributed.collectives() == "mpi"
    if on_mpi and not (this_rank.job and this_rank.job.serves_xla):
        # The script chose it after initialize(), or without a launcher.
        this_rank.start(connection.Connection(), launchers.detect())
    if not this_rank.job:
        return make()
    return backend.make_client(original if on_mpi else make, this_rank.job, on_mpi)


def _at_exit() -> None:
    runtime = sys.modules.get("jaxmpi._runtime.rank")
    if runtime and runtime.this_rank.phase is not runtime.Phase.NOT_STARTED:
        runtime.this_rank.end()
    elif "mpi4py.MPI" in sys.modules and (launcher := launchers.detect()):
        from jaxmpi._runtime import siblings

        siblings.mark_as_ended(launcher)
