"""JAX's side of a rank: its distributed client, from initialize() to shutdown()."""

import contextlib
import functools
import glob
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi import _native
from jaxmpi._bootstrap import coordinator, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.gpus import discover
from jaxmpi._bootstrap.gpus.share import GpuChoice
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import search, session, signals, vendors
from jaxmpi._bootstrap.mpi.library import Library
from jaxmpi._jax import backend, changes, choice, drain, internals
from jaxmpi._runtime import policy, siblings
from jaxmpi._runtime.job import Job
from jaxmpi._runtime.rank import this_rank

Arguments = dict[str, Any]

_VOTE_KEY = "jaxmpi/objection"


@functools.cache
def _own_shutdown() -> Callable[[], None]:
    """JAX's, which from now on only the rank calls."""
    original: Callable[[], None] = internals.distributed_state().shutdown
    changes.SHUTDOWN.wrap(lambda _: this_rank.shut_down())
    return original


class Connection:
    """One that JAX has made already, when the script turns out to have chosen MPI."""

    def __init__(self) -> None:
        state = internals.distributed_state()
        self.process_id: int | None = state.process_id
        self.processes: int | None = state.num_processes
        self.timeout: float | None = None
        self._disconnect = _own_shutdown()

    def facts(self) -> policy.Facts:
        return policy.Facts(launcher=None, choice="mpi")

    def must_match(self, on_mpi: bool) -> dict[str, str]:
        chosen = {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "mpi" if on_mpi else str(choice.chosen())}
        return chosen | (backend.must_match() if on_mpi else {})

    def connect(self, job: Job | None) -> None:
        pass

    def vote(self, objection: str | None) -> str | None:
        return objection

    def use_mpi(self, job: Job) -> None:
        backend.use_mpi(job)

    def is_connected(self) -> bool:
        return internals.distributed_state().client is not None

    def has_accelerators(self) -> bool:
        return internals.has_accelerators()

    def drain(self) -> None:
        drain.wait_for_dispatched_work()

    def disconnect(self) -> None:
        self._disconnect()


class NewConnection(Connection):
    """One that initialize() is to make, from its arguments and what the launcher says."""

    def __init__(
        self, initialize: Callable[..., None], arguments: Arguments, launcher: Launcher
    ) -> None:
        super().__init__()
        self._initialize, self._arguments, self._launcher = initialize, arguments, launcher
        self.process_id, self.processes = arguments["process_id"], arguments["num_processes"]
        self.timeout = arguments["initialization_timeout"]

    def facts(self) -> policy.Facts:
        if internals.backends_are_initialized():
            raise Error(
                "jax.distributed.initialize() must be called before JAX is used, but "
                f"{choice.first_use or 'an earlier line'} has already started its backend. "
                "Move that line below initialize()."
            )
        if self._arguments["cluster_detection_method"] == "mpi4py":
            _start_mpi4py(self._launcher)
        launcher, chosen = self._launcher, choice.chosen()
        knows_address = self._arguments["coordinator_address"] or launcher.first_host
        knows_coordinator = bool(knows_address and (self.processes or launcher.size))
        # Finding out loads the library, which nothing else may need.
        is_open = launcher.batch and chosen is None and knows_coordinator
        return policy.Facts(
            launcher="batch" if launcher.batch else "mpi",
            choice=chosen,
            knows_coordinator=knows_coordinator,
            must_start_early="cray" in launcher.offers,
            objection=objection(launcher, self.processes) if is_open else None,
        )

    def connect(self, job: Job | None) -> None:
        arguments, launcher = self._arguments, self._launcher
        place = job.session.world if job else launcher
        self.process_id = place.rank if self.process_id is None else self.process_id
        self.processes = place.size if self.processes is None else self.processes
        arguments.update(process_id=self.process_id, num_processes=self.processes)

        gpus = GpuChoice(jax.config, arguments["local_device_ids"], internals.registered_backends())
        self._connect_to_coordinator(job)
        internals.on_preemption_poll(_native.preemption_is_polled)
        if arguments["cluster_detection_method"] != "deactivate":
            gpus.apply(
                internals.distributed_state().client,
                self.process_id,
                arguments["num_processes"],
                job.session.node.rank if job else launcher.local_rank,
                arguments["initialization_timeout"],
            )

    def _connect_to_coordinator(self, job: Job | None) -> None:
        arguments = self._arguments
        with contextlib.ExitStack() as stack:
            if arguments["coordinator_address"] is None:
                port, timeout = (
                    os.environ.get("JAX_COORDINATOR_PORT"),
                    arguments["initialization_timeout"],
                )
                if job:
                    address = coordinator.agree(
                        job.session.world, job.coordinator_rank, port, timeout
                    )
                else:
                    derived = coordinator.derive(
                        self._launcher, self.process_id == 0, port, timeout
                    )
                    address = stack.enter_context(derived)
                use_address(arguments, address)
            settings.explain(f"coordinator: {arguments['coordinator_address']}")
            coordinator.bypass_proxy(arguments["coordinator_address"])
            internals.silence_proxy_warning()
            self._initialize(**{**arguments, "cluster_detection_method": "deactivate"})

    def vote(self, objection: str | None) -> str | None:
        """Any rank's objection, through JAX's key-value store."""
        if self.processes != self._launcher.size:
            return objection  # Every rank has it, and other processes would never vote.
        client = internals.distributed_state().client
        if objection:
            client.key_value_set(_VOTE_KEY, objection, allow_overwrite=True)
        client.wait_at_barrier(_VOTE_KEY, int(self._arguments["initialization_timeout"] * 1000))
        try:
            return objection or str(client.key_value_try_get(_VOTE_KEY))
        except jax.errors.JaxRuntimeError as error:
            if "NOT_FOUND" not in str(error):
                raise
            return None


def _start_mpi4py(launcher: Launcher) -> None:
    """Its ranks are then ours. It would start MPI holding the GIL, where no timer runs."""
    rc = importlib.import_module("mpi4py").rc
    if "mpi4py.MPI" in sys.modules or not rc.initialize:
        return
    rc.initialize, rc.finalize = False, rc.finalize is not False
    with signals.preserved():
        mpi = importlib.import_module("mpi4py.MPI")
        library = Library(str(mpi.__file__), "that mpi4py has loaded")
        if not library.initialized():
            siblings.pause_if_job_is_ending(launcher)
            library.ask("MPI_Init_thread", None, None, library.constants["thread_multiple"])
            mpi.COMM_WORLD.Set_errhandler(mpi.ERRORS_RETURN)  # As it does when it starts MPI.


def use_address(arguments: Arguments, address: str) -> None:
    arguments["coordinator_address"] = address
    binds = arguments["coordinator_bind_address"] or "JAX_COORDINATOR_BIND_ADDRESS" in os.environ
    if address.startswith(f"{coordinator.LOOPBACK}:") and not binds:
        arguments["coordinator_bind_address"] = address


def objection(launcher: Launcher, processes: int | None = None) -> str | None:
    """Why this rank, under a batch launcher, would rather not start MPI."""
    if processes not in (None, launcher.size):
        return f"JAX's job has {processes} processes, but {launcher.title} started {launcher.size}"
    if discover.usable(jax.config, internals.registered_backends()) or glob.glob("/dev/accel?"):
        return policy.ON_ACCELERATORS
    if not launcher.offers:
        return f"{launcher.title} offers no PMI or PMIx to start MPI with. {launcher.remedy}"
    try:
        library = search.find(launcher, must_speak=True)
        session.check_usable(library)
        vendors.check_room(library.version)
    except Error as error:
        return " ".join(str(error).split())
    return None
