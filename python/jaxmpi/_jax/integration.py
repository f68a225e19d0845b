"""Connects jaxmpi to a JAX that has just been imported. Nothing acts before initialize()."""

import atexit
import functools
import sys
from collections.abc import Callable
from typing import Any

from jaxmpi._bootstrap import launchers
from jaxmpi._jax import changes
from jaxmpi._jax.private import distributed
from jaxmpi._jax.start import choice, mesh, run_request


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
    from jaxmpi._runtime import other_tasks

    initialize(original, *args, **kwargs)
    if launcher := launchers.detect():
        other_tasks.stay_for(launcher, distributed.distributed_state().num_processes)


def _make_cpu_client(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    make = functools.partial(original, *args, **kwargs)
    has_own_collectives = any(value is not None for value in (*args, *kwargs.values()))
    is_connected = distributed.distributed_state().client is not None
    if not is_connected:
        choice.note_first_use()
        request = run_request.read()
        if request and request.ranks > 1:
            run_request.warn_once_of_copies(request)
        if not request or has_own_collectives or choice.chosen() not in (None, "mpi"):
            return make()
    from jaxmpi._jax.start import backend, connection
    from jaxmpi._runtime.rank import Phase, this_rank

    if not is_connected and this_rank.phase is not Phase.NOT_STARTED:
        return make()  # It has called shutdown(), or has dropped its first client.
    on_mpi = not is_connected or (not has_own_collectives and distributed.collectives() == "mpi")
    if on_mpi and not (this_rank.job and this_rank.job.serves_xla):
        # The script chose it after initialize(), or has left it to `jaxmpi run`.
        launcher = launchers.detect() if is_connected else None
        this_rank.start(connection.Connection(bool(launcher)), launcher)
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
    state = distributed.distributed_state()
    # The other processes of a recoverable job would take one that is still connected for a member.
    is_awaited = state.client is not None and state.num_processes > 1
    if not is_awaited and (other_tasks := sys.modules.get("jaxmpi._runtime.other_tasks")):
        other_tasks.await_at_exit()
