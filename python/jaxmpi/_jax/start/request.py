"""Reads a call of initialize(): completes its arguments, and gathers the facts for `policy`."""

import os
from typing import NamedTuple

from jaxmpi._bootstrap import coordinator, launchers, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.launchers.slurm import Slurm
from jaxmpi._jax.private import distributed
from jaxmpi._jax.start import choice, run_request
from jaxmpi._jax.start.coordinator import Arguments, use_address
from jaxmpi._runtime.policy import Facts

_PLACE = ("coordinator_address", "num_processes", "process_id")
# The first two are the names that _bootstrap/envs.py has in a patched JAX.
_OUR_METHODS = ("mpich", "pmix", "mpi4py")
# Tools such as NetKet's djaxrun set just those variables of these launchers that JAX reads.
_IMITATED = ("slurm", "ompi")


class Request(NamedTuple):
    arguments: Arguments
    launcher: Launcher | None  # None also if the job that is asked for is not the launcher's.
    facts: Facts


def read(given: Arguments, launcher: Launcher | None, communicator: int | None) -> Request:
    arguments = dict(given)
    if distributed.distributed_state().client is not None:
        is_done = run_request.has_initialized() and not any(map(given.get, _PLACE))
        return Request(arguments, None, Facts(None, is_done=is_done, jax_refuses=True))
    if communicator is not None:
        if launcher:
            _read_for_launcher(arguments, launcher)
        return Request(arguments, launcher, Facts("mpi", choice.chosen()))

    # With a communicator, the variable would name one address for several jobs.
    arguments["coordinator_address"] = (
        arguments["coordinator_address"] or os.environ.get("JAX_COORDINATOR_ADDRESS") or None
    )
    if launcher and _is_launchers(arguments, launcher):
        return Request(arguments, launcher, _facts_under(launcher, arguments))
    return Request(arguments, None, _facts_without_launcher(arguments))


def _read_for_launcher(arguments: Arguments, launcher: Launcher) -> bool:
    """False if the script has asked JAX to find the job, and JAX has not found all of it."""
    settings.explain(f"started by {launcher.title}")
    _read_integers(arguments)
    method = arguments["cluster_detection_method"]
    if method is None or method in _OUR_METHODS:
        return True
    if method != "deactivate":
        distributed.detect_with(method, arguments)
    return _is_complete(arguments)


def _facts_under(launcher: Launcher, arguments: Arguments) -> Facts:
    is_usable = _read_for_launcher(arguments, launcher)
    is_alone = is_usable and arguments["num_processes"] == 1 and launcher.size != 1
    if is_alone:
        arguments["process_id"] = arguments["process_id"] or 0
        if arguments["coordinator_address"] is None:
            use_address(arguments, coordinator.on_loopback())
    has_address = arguments["coordinator_address"] or launcher.hosts
    return Facts(
        launcher="batch" if launcher.batch else "mpi",
        choice=choice.chosen(),
        jax_refuses=not is_usable,
        is_alone=is_alone,
        is_recoverable=distributed.is_recoverable(),
        knows_coordinator=bool(has_address and (arguments["num_processes"] or launcher.size)),
    )


def _facts_without_launcher(arguments: Arguments) -> Facts:
    if not _is_complete(arguments) and (why := launchers.why_not_a_rank()):
        raise Error(why)
    settings.explain("no launcher started this job")
    method = arguments["cluster_detection_method"] or distributed.cluster_known_to_jax()
    jax_finds_job = method not in (None, "deactivate", "mpi4py", *_IMITATED)
    # An empty key counts too, so that a secret that was never filled in leaves no job open.
    has_key = "JAXMPI_KEY" in os.environ
    is_late = distributed.backends_are_initialized()
    needs_place = method in _IMITATED or (jax_finds_job and has_key and not is_late)
    if needs_place and not _is_complete(arguments):
        distributed.detect_with(str(method), arguments)
    is_bare = not (method or arguments["coordinator_address"] or arguments["process_id"])
    if is_bare and arguments["num_processes"] in (None, 1):
        if arguments["num_processes"] is None:
            settings.say("no launcher started this process, so it is a job of one process")
        arguments.update(num_processes=1, process_id=0)
        use_address(arguments, coordinator.on_loopback())
    jax_fills_in = jax_finds_job and not has_key
    return Facts(
        launcher=None,
        choice=choice.chosen(),
        jax_refuses=is_late or not (jax_fills_in or _is_well_formed(arguments)),
        jax_finds_job=jax_finds_job,
        has_key=has_key,
        is_recoverable=distributed.is_recoverable(),
    )


def _is_launchers(arguments: Arguments, launcher: Launcher) -> bool:
    """Not a job that has more processes than MPI, such as one that a rank starts by itself."""
    if isinstance(launcher, Slurm) and arguments["coordinator_address"]:
        is_imitated = launcher.number("SLURM_NTASKS") not in (None, launcher.size)
        return not (is_imitated and arguments["num_processes"] is None)
    if launcher.batch or launcher.size is None or choice.chosen():
        return True
    return not (_is_well_formed(arguments) and arguments["num_processes"] > launcher.size)


def _is_complete(arguments: Arguments) -> bool:
    return all(arguments[name] is not None for name in _PLACE)


def _is_well_formed(arguments: Arguments) -> bool:
    address, processes, process = (arguments[name] for name in _PLACE)
    are_numbers = isinstance(processes, int) and isinstance(process, int)
    return isinstance(address, str) and ":" in address and are_numbers and 0 <= process < processes


def _read_integers(arguments: Arguments) -> None:
    for name in ("num_processes", "process_id"):
        if isinstance(text := arguments[name], str):
            if not text.strip().isdecimal():
                raise Error(f"{name}={text!r} is not a whole number. Pass one, or leave it out.")
            arguments[name] = int(text)
