"""jax.distributed.initialize(): gathers the facts, lets `policy` decide, and does as that says."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar

from jaxmpi._bootstrap import launchers, settings
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._jax.files import values
from jaxmpi._jax.private import distributed
from jaxmpi._jax.start import choice, connection_only, gpu_options, request, run_request, traces
from jaxmpi._jax.start.connection import NewConnection
from jaxmpi._jax.start.launched import LaunchedConnection
from jaxmpi._runtime import policy
from jaxmpi._runtime.rank import Phase, this_rank

# The MPI handle of the job's processes, while jaxmpi.initialize() is under way.
given_communicator: ContextVar[int | None] = ContextVar("communicator", default=None)


def initialize(original: Callable[..., None], *args: object, **kwargs: object) -> None:
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    communicator, launcher = given_communicator.get(), launchers.detect()
    is_first = not (launcher.rank if launcher else bound.arguments["process_id"])
    _prepare(warns=is_first)

    arguments, launcher, facts = request.read(bound.arguments, launcher, communicator)
    verdict = policy.decide(facts)

    if launcher and launcher.size != 1 and launcher.local_size != 1:
        traces.keep_apart(launcher.rank)
    if verdict.start in ("connection", "jax"):
        settings.explain(verdict.reason)
        if (
            is_first
            and settings.profile()
            and not facts.jax_refuses
            and not _jax_asks_for_mpi(facts)
        ):
            settings.say(f"no profile is taken, as {verdict.reason}")
    match verdict.start:
        case "jax":
            original(**arguments)
        case "connection":
            connection_only.start(original, arguments, launcher, verdict)
        case "rank" if launcher or communicator is not None:
            connection = LaunchedConnection(
                original, arguments, launcher or Launcher({}), communicator
            )
            this_rank.start(connection, launcher)
        case "rank":
            this_rank.start(NewConnection(original, arguments), None)


def _prepare(*, warns: bool) -> None:
    """What every call does, however the job then starts."""
    for warning in settings.misspellings() if warns else ():
        settings.say(warning)
    gpu_options.mend()
    values.install(all_ranks_ask=run_request.has_initialized())
    if this_rank.phase is Phase.FINISHING:
        this_rank.part()  # A shutdown() that was put off.
    is_connected = distributed.distributed_state().client is not None
    if not is_connected and this_rank.job and not this_rank.job.mpi:
        choice.forget_selection()


def _jax_asks_for_mpi(facts: policy.Facts) -> bool:
    """Then the rank starts after all, when JAX makes its CPU client."""
    return facts.jax_finds_job and distributed.collectives() == "mpi"
