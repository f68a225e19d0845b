"""jax.distributed.initialize(): reads its arguments, and starts the rank if there is a job."""

import functools
import inspect
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax

from jaxmpi._bootstrap import coordinator, launchers, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.gpus.options import VENDORS, normalise_setting
from jaxmpi._bootstrap.gpus.share import GpuChoice
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.launchers.slurm import Slurm
from jaxmpi._jax import changes
from jaxmpi._jax.files import values
from jaxmpi._jax.private import distributed, names
from jaxmpi._jax.start import choice, recoverable, run_request, traces
from jaxmpi._jax.start.connection import NewConnection
from jaxmpi._jax.start.coordinator import Arguments, connect, use_address
from jaxmpi._jax.start.launched import LaunchedConnection
from jaxmpi._runtime.rank import Phase, this_rank

_PLACE = ("coordinator_address", "num_processes", "process_id")
# The first two are the names that _bootstrap/envs.py has in a patched JAX.
_OUR_METHODS = ("mpich", "pmix", "mpi4py")
# Tools such as NetKet's djaxrun set just those variables of these launchers that JAX reads.
_IMITATED = ("slurm", "ompi")

# The MPI handle of the job's processes, while jaxmpi.initialize() is under way.
given_communicator: ContextVar[int | None] = ContextVar("communicator", default=None)


def initialize(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    communicator = given_communicator.get()
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    if communicator is None:  # Else the variable would name one address for several jobs.
        arguments["coordinator_address"] = (
            arguments["coordinator_address"] or os.environ.get("JAX_COORDINATOR_ADDRESS") or None
        )
    launcher = launchers.detect()
    if not (launcher.rank if launcher else arguments["process_id"]):
        for warning in settings.misspellings():
            settings.say(warning)
    _mend_gpu_options()
    values.install(all_ranks_ask=run_request.has_initialized())
    if this_rank.phase is Phase.FINISHING:
        this_rank.part()  # A shutdown() that was put off.

    if distributed.distributed_state().client is not None:
        if run_request.has_initialized() and not any(map(bound.arguments.get, _PLACE)):
            return None
        return original(*args, **kwargs)  # JAX says that once is enough.
    if this_rank.job and not this_rank.job.mpi:
        choice.forget_selection()
    if communicator is None and not _is_launchers(arguments, launcher):
        return _start_without_launcher(original, arguments)
    if launcher is None:
        connection = LaunchedConnection(original, arguments, Launcher({}), communicator)
        return this_rank.start(connection, None)
    settings.explain(f"started by {launcher.title}")
    if launcher.size != 1 and launcher.local_size != 1:
        traces.keep_apart(launcher.rank)
    _read_whole_numbers(arguments)
    method = arguments["cluster_detection_method"]
    if method is not None and method not in _OUR_METHODS:
        if method != "deactivate":
            distributed.detect_with(method, arguments)
        if not _complete(arguments):
            return original(**arguments)  # JAX names what is missing.
    if arguments["num_processes"] == 1 and launcher.size != 1 and communicator is None:
        arguments["process_id"] = arguments["process_id"] or 0
        if arguments["coordinator_address"] is None:
            use_address(arguments, coordinator.on_loopback())
        if choice.chosen() != "mpi":
            settings.explain("each rank is a JAX job of its own")
            _warn_of_no_profile(launcher.rank == 0, "each rank is a JAX job of its own")
            return connect(original, _with_own_gpus(arguments, launcher))
    if distributed.is_recoverable() and communicator is None:
        return recoverable.start(original, _with_own_gpus(arguments, launcher), launcher)
    this_rank.start(LaunchedConnection(original, arguments, launcher, communicator), launcher)


def _is_launchers(arguments: Arguments, launcher: Launcher | None) -> bool:
    """Not a job that has more processes than MPI, such as one that a rank starts by itself."""
    if isinstance(launcher, Slurm) and arguments["coordinator_address"]:
        is_imitated = launcher.number("SLURM_NTASKS") not in (None, launcher.size)
        return not (is_imitated and arguments["num_processes"] is None)
    if launcher is None or launcher.batch or launcher.size is None or choice.chosen():
        return launcher is not None
    return not (_is_well_formed(arguments) and arguments["num_processes"] > launcher.size)


def _start_without_launcher(original: Callable[..., None], arguments: Arguments) -> None:
    if not _complete(arguments) and (why := launchers.why_not_a_rank()):
        raise Error(why)
    settings.explain("no launcher started this job")
    method = arguments["cluster_detection_method"] or distributed.cluster_known_to_jax()
    if method in _IMITATED and not _complete(arguments):
        distributed.detect_with(method, arguments)
    is_bare = not (method or arguments["coordinator_address"] or arguments["process_id"])
    if is_bare and arguments["num_processes"] in (None, 1):
        if arguments["num_processes"] is None:
            settings.say("no launcher started this process, so it is a job of one process")
        arguments.update(num_processes=1, process_id=0)
        use_address(arguments, coordinator.on_loopback())
    is_jaxs = method not in (None, "deactivate", "mpi4py", *_IMITATED)
    # The hosts of a TPU pod or of Kubernetes share no folder through which a key could travel.
    if is_jaxs and "JAXMPI_KEY" in os.environ and not distributed.backends_are_initialized():
        if not _complete(arguments):
            distributed.detect_with(str(method), arguments)
        if _is_well_formed(arguments):
            original = functools.partial(_connect_with, original)
    if is_jaxs or not _is_well_formed(arguments) or distributed.backends_are_initialized():
        _warn_of_no_profile(distributed.collectives() != "mpi", "JAX has started this job")
        return original(**arguments)  # It finds the rest, or says what is wrong.
    if distributed.is_recoverable():
        return recoverable.start(original, arguments, None)
    this_rank.start(NewConnection(original, arguments), None)


def _connect_with(original: Callable[..., None], **arguments: Any) -> None:
    connect(original, arguments)


def _warn_of_no_profile(is_due: bool, reason: str) -> None:
    if is_due and settings.profile():
        settings.say(f"no profile is taken, as {reason}")


def _complete(arguments: Arguments) -> bool:
    return all(arguments[name] is not None for name in _PLACE)


def _is_well_formed(arguments: Arguments) -> bool:
    address, processes, process = (arguments[name] for name in _PLACE)
    are_numbers = isinstance(processes, int) and isinstance(process, int)
    return isinstance(address, str) and ":" in address and are_numbers and 0 <= process < processes


def _read_whole_numbers(arguments: Arguments) -> None:
    for name in ("num_processes", "process_id"):
        if isinstance(text := arguments[name], str):
            if not text.strip().isdecimal():
                raise Error(f"{name}={text!r} is not a whole number. Pass one, or leave it out.")
            arguments[name] = int(text)


def _with_own_gpus(arguments: Arguments, launcher: Launcher) -> Arguments:
    """For a rank that cannot count on the others to come to a barrier."""
    if arguments["cluster_detection_method"] != "deactivate":
        registered = distributed.registered_backends()
        GpuChoice(jax.config, arguments["local_device_ids"], registered).apply_alone(launcher)
    return arguments | {"cluster_detection_method": "deactivate"}


@functools.cache
def _mend_gpu_options() -> None:
    def options(original: Callable[[str], Any], plugin_name: str) -> Any:
        normalise_setting(jax.config, plugin_name)
        return original(plugin_name)

    def client(original: Callable[..., Any], plugin_name: str, options: Any = None) -> Any:
        return original(plugin_name, {} if options is None and plugin_name in VENDORS else options)

    def register(original: Callable[..., Any], plugin_name: str, **settings: Any) -> Any:
        if settings.get("options") is None and plugin_name in VENDORS:
            settings["options"] = {}
        return original(plugin_name, **settings)

    if not distributed.is_patched():
        changes.PLUGIN_OPTIONS.wrap(options)
        if names.HAS_PLUGIN_CLIENT:
            changes.PLUGIN_CLIENT.wrap(client)
        else:
            changes.REGISTER_PLUGIN.wrap(register)
