"""Under a batch launcher MPI is used only if it will work: a failed MPI_Init ends the job."""

import glob
from typing import Any

import jax

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.gpus import discover
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import search, session, vendors
from jaxmpi._jax import internals
from jaxmpi._runtime import job as _job

_KEY = "jaxmpi/objection"
_UNREMARKABLE = "its collectives do not run on CPUs"


def objection(launcher: Launcher) -> str | None:
    """Why this rank would rather not start MPI."""
    if discover.usable(jax.config, internals.registered_backends()) or glob.glob("/dev/accel?"):
        return _UNREMARKABLE
    if not launcher.offers:
        return f"{launcher.title} offers no PMI or PMIx to start MPI with. {launcher.remedy}"
    try:
        library = search.find(launcher, must_speak=True)
        session.check_usable(library)
        vendors.check_room(library.version)
    except Error as error:
        return " ".join(str(error).split())
    return None


def start_if_usable(client: Any, launcher: Launcher, arguments: dict[str, Any]) -> _job.Job | None:
    """All ranks reach one verdict through JAX's key-value store."""
    process_id, processes = arguments["process_id"], arguments["num_processes"]
    if processes != launcher.size:
        why = f"JAX's job has {processes} processes, but {launcher.title} started {launcher.size}"
        _report_gloo(why, process_id, processes)
        return None
    mine = objection(launcher)
    if mine:
        client.key_value_set(_KEY, mine, allow_overwrite=True)
    milliseconds = int(arguments["initialization_timeout"] * 1000)
    client.wait_at_barrier(_KEY, milliseconds)
    try:
        verdict = mine or client.key_value_try_get(_KEY)
    except jax.errors.JaxRuntimeError as error:
        if "NOT_FOUND" not in str(error):
            raise
        return _job.start(process_id, processes)
    _report_gloo(verdict, process_id, processes)
    return None


def _report_gloo(verdict: str, process_id: int, processes: int) -> None:
    worth_saying = process_id == 0 and processes > 1 and verdict != _UNREMARKABLE
    (settings.say if worth_saying else settings.explain)(f"using gloo, not MPI: {verdict}")
