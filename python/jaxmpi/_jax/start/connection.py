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
from jaxmpi._bootstrap.mpi import search, session, signals
from jaxmpi._bootstrap.mpi.library import Library
from jaxmpi._jax import changes
from jaxmpi._jax.private import distributed, releases
from jaxmpi._jax.start import backend, choice, drain
from jaxmpi._runtime import credentials, policy, rendezvous, siblings
from jaxmpi._runtime.job import Job
from jaxmpi._runtime.rank import this_rank

Arguments = dict[str, Any]

_VOTE_KEY = "jaxmpi/objection"
_USUAL_TIMEOUT = 300  # JAX's initialization_timeout.
_USUAL_HEARTBEAT = 100  # Its heartbeat_timeout_seconds.
# At an address that the user gave. After that JAX does the waiting, and says what is wrong.
_GIVEN_ADDRESS_SECONDS = 2
_OWN_CREDENTIALS = ("mtls_cert_file", "mtls_key_file", "mtls_ca_file", "mtls_peer_uri_prefix")


@functools.cache
def _own_shutdown() -> Callable[[], None]:
    """JAX's, which from now on only the rank calls."""
    original: Callable[[], None] = distributed.distributed_state().shutdown
    changes.SHUTDOWN.wrap(lambda _: this_rank.shut_down())
    return original


class _Store:
    """JAX's key-value store."""

    def __init__(self, seconds: float) -> None:
        state = distributed.distributed_state()
        self._client, self._milliseconds = state.client, int(seconds * 1000)
        self.coordinator_host = coordinator.split(state.coordinator_address)[0]

    def put(self, key: str, value: str) -> None:
        self._client.key_value_set(key, value, allow_overwrite=True)

    def get(self, key: str) -> str:
        return str(self._client.blocking_key_value_get(key, self._milliseconds))

    def meet(self, key: str) -> None:
        self._client.wait_at_barrier(key, self._milliseconds)

    def peek(self, key: str) -> str | None:
        try:
            return str(self._client.key_value_try_get(key))
        except jax.errors.JaxRuntimeError as error:
            if "NOT_FOUND" not in str(error):
                raise
            return None


class Connection:
    """One that JAX has made already, when the script turns out to have chosen MPI."""

    def __init__(self) -> None:
        state = distributed.distributed_state()
        self.process_id: int | None = state.process_id
        self.processes: int | None = state.num_processes
        self.timeout: float = _USUAL_TIMEOUT
        self.heartbeat_seconds: float = _USUAL_HEARTBEAT
        self.communicator: int | None = None
        self._disconnect = _own_shutdown()

    def facts(self) -> policy.Facts:
        return policy.Facts(launcher=None, choice="mpi")

    def must_match(self, on_mpi: bool) -> dict[str, str]:
        chosen = {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "mpi" if on_mpi else str(choice.chosen())}
        return chosen | (backend.must_match() if on_mpi else {})

    def check_part_of(self, ranks: int) -> None:
        pass

    def connect(self, job: Job | None) -> None:
        pass

    def vote(self, objection: str | None) -> str | None:
        return objection

    def reconnect(self, job: Job) -> None:
        pass

    def store(self) -> _Store:
        return _Store(self.timeout)

    def survives_failures(self) -> bool:
        return bool(jax.config.values.get("jax_enable_recoverability"))

    def use_mpi(self, job: Job) -> None:
        backend.use_mpi(job)

    def is_connected(self) -> bool:
        return distributed.distributed_state().client is not None

    def has_accelerators(self) -> bool:
        return distributed.has_accelerators()

    def drain(self) -> None:
        drain.wait_for_dispatched_work()

    def disconnect(self) -> None:
        self._disconnect()


class NewConnection(Connection):
    """One that initialize() is to make, from its arguments and what the launcher says."""

    def __init__(
        self,
        initialize: Callable[..., None],
        arguments: Arguments,
        launcher: Launcher,
        communicator: int | None = None,
    ) -> None:
        super().__init__()
        self.communicator = communicator
        self._initialize, self._arguments, self._launcher = initialize, arguments, launcher
        self.process_id, self.processes = arguments["process_id"], arguments["num_processes"]
        self.timeout = arguments["initialization_timeout"]
        self.heartbeat_seconds = arguments.get("heartbeat_timeout_seconds", _USUAL_HEARTBEAT)

    def facts(self) -> policy.Facts:
        if distributed.backends_are_initialized():
            raise Error(
                "jax.distributed.initialize() must be called before JAX is used, but "
                f"{choice.first_use or 'an earlier line'} has already started its backend. "
                "Move that line below initialize()."
            )
        if self._arguments["cluster_detection_method"] == "mpi4py":
            _start_mpi4py(self._launcher)
        launcher, chosen = self._launcher, choice.chosen()
        if self.communicator is not None:
            return policy.Facts(launcher="mpi", choice=chosen)
        knows_address = self._arguments["coordinator_address"] or launcher.hosts
        knows_coordinator = bool(knows_address and (self.processes or launcher.size))
        # Finding out loads the library, which nothing else may need.
        is_open = launcher.batch and chosen is None and knows_coordinator
        found = library_or_objection(launcher, self.processes) if is_open else None
        is_cray = isinstance(found, Library) and "cray" in found.speaks
        return policy.Facts(
            launcher="batch" if launcher.batch else "mpi",
            choice=chosen,
            knows_coordinator=knows_coordinator,
            must_start_early=is_cray or "cray" in launcher.offers,
            objection=found if isinstance(found, str) else None,
        )

    def check_part_of(self, ranks: int) -> None:
        """Its members can find each other only through what the script has passed."""
        assert self.processes is not None
        process = self._launcher.rank if self.process_id is None else self.process_id
        if not self._arguments["coordinator_address"] or not 0 <= process < self.processes:
            raise Error(
                f"JAX's job has {self.processes} processes, but MPI has {ranks}. Such a job needs "
                f"a coordinator_address of its own, and a process_id from 0 to {self.processes - 1}"
                " on each rank. Pass both, or use jaxmpi.initialize(comm)."
            )

    def connect(self, job: Job | None) -> None:
        arguments, launcher = self._arguments, self._launcher
        place = job.session.world if job else launcher
        self.process_id = place.rank if self.process_id is None else self.process_id
        self.processes = place.size if self.processes is None else self.processes
        arguments.update(process_id=self.process_id, num_processes=self.processes)

        gpus = GpuChoice(
            jax.config, arguments["local_device_ids"], distributed.registered_backends()
        )
        self._connect_to_coordinator(job)
        if arguments["cluster_detection_method"] != "deactivate":
            gpus.apply(
                distributed.distributed_state().client,
                self.process_id,
                arguments["num_processes"],
                job.session.node.rank if job and job.session.is_whole() else launcher.local_rank,
                arguments["initialization_timeout"],
            )

    def reconnect(self, job: Job) -> None:
        """The first connection was made without MPI, and so was open to anyone."""
        # With a named port, process 0 cannot learn where the others reach it.
        is_everywhere = (
            os.environ.get("JAX_COORDINATOR_PORT")
            and not self._arguments["coordinator_address"]
            and len(self._launcher.hosts) > 1
        )
        if is_everywhere or self._wants_credentials(job):
            self.disconnect()
            job.session.world.barrier()  # The old coordinator is gone.
            self._connect_to_coordinator(job)

    def _wants_credentials(self, job: Job) -> bool:
        if not releases.CREDENTIALS.include(jax.__version__) or job.knobs["credentials"] == "off":
            return False
        values = jax.config.values
        return not any(self._arguments[name] or values[f"jax_{name}"] for name in _OWN_CREDENTIALS)

    def _connect_to_coordinator(self, job: Job | None) -> None:
        arguments = self._arguments | {"cluster_detection_method": "deactivate"}
        port, is_given = os.environ.get("JAX_COORDINATOR_PORT"), arguments["coordinator_address"]
        launcher = self._launcher
        with contextlib.ExitStack() as stack:
            if job:
                world, root = job.session.world, job.coordinator_rank
                if self._wants_credentials(job):
                    key, certificate = credentials.share(world, root)
                    values = (certificate, key, certificate, credentials.NAME_PREFIX)
                    arguments.update(zip(_OWN_CREDENTIALS, values, strict=True))
                if not is_given:
                    port = port if job.session.is_whole() else None  # Jobs cannot share one.
                    ports = rendezvous.ports(launcher)[::-1] if launcher.batch else [0]
                    use_address(arguments, coordinator.agree(world, root, port, ports))
                seconds = _GIVEN_ADDRESS_SECONDS if is_given else self.timeout
                coordinator.await_start(world, root, arguments["coordinator_address"], seconds)
            elif not is_given:
                assert self.process_id is not None
                assert self.processes is not None
                place = self.process_id, self.processes
                meeting = rendezvous.meet(launcher, *place, port, self.timeout)
                use_address(arguments, stack.enter_context(meeting))
            settings.explain(f"coordinator: {arguments['coordinator_address']}")
            coordinator.bypass_proxy(arguments["coordinator_address"])
            distributed.silence_proxy_warning()
            self._initialize(**arguments)
        distributed.on_preemption_poll(_native.preemption_is_polled)

    def vote(self, objection: str | None) -> str | None:
        """Any rank's objection."""
        if self.processes != self._launcher.size:
            return objection  # Every rank has it, and other processes would never vote.
        store = self.store()
        if objection:
            store.put(_VOTE_KEY, objection)
        store.meet(_VOTE_KEY)
        return objection or store.peek(_VOTE_KEY)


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
            library.initialize(launcher)
            mpi.COMM_WORLD.Set_errhandler(mpi.ERRORS_RETURN)  # As it does when it starts MPI.


def use_address(arguments: Arguments, agreed: coordinator.Agreed) -> None:
    arguments["coordinator_address"] = agreed.address
    binds = arguments["coordinator_bind_address"] or "JAX_COORDINATOR_BIND_ADDRESS" in os.environ
    if agreed.is_common and not binds:
        arguments["coordinator_bind_address"] = agreed.address


def library_or_objection(launcher: Launcher, processes: int | None = None) -> Library | str:
    """Under a batch launcher: what this rank would start, or why it would rather not."""
    if processes not in (None, launcher.size):
        return (
            f"JAX's job has {processes} processes, but {launcher.title} started {launcher.size}. "
            "If all of those start MPI, set JAX_CPU_COLLECTIVES_IMPLEMENTATION=mpi"
        )
    if discover.usable(jax.config, distributed.registered_backends()) or glob.glob("/dev/accel?"):
        return policy.ON_ACCELERATORS
    if not launcher.offers:
        return launcher.why_no_pmi()
    try:
        library = search.find(launcher, must_speak=True)
        session.check_usable(library)
        if not library.initialized():
            library.vendor.check(launcher)
    except Error as error:
        return " ".join(str(error).split())
    return library
