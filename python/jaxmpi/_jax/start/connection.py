"""JAX's side of a rank: its distributed client, from initialize() to shutdown()."""

import functools
import glob
from collections.abc import Callable

import jax

from jaxmpi import _native
from jaxmpi._bootstrap import coordinator, settings
from jaxmpi._bootstrap.gpus import discover
from jaxmpi._jax import changes
from jaxmpi._jax.private import distributed, trampoline
from jaxmpi._jax.start import backend, choice, drain, preemption
from jaxmpi._jax.start.coordinator import Arguments, connect, heartbeat_seconds
from jaxmpi._runtime import policy
from jaxmpi._runtime.job import Job
from jaxmpi._runtime.rank import this_rank

_USUAL_TIMEOUT = 300  # JAX's initialization_timeout.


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
        self._client, self._address = state.client, state.coordinator_address
        self.seconds, self._milliseconds = seconds, int(seconds * 1000)

    def coordinator_host(self) -> str:
        return coordinator.split(self._address)[0]

    def put_first(self, key: str, value: str) -> bool:
        """False if the key has a value already."""
        try:
            self._client.key_value_set(key, value)
        except jax.errors.JaxRuntimeError as error:
            if "ALREADY_EXISTS" not in str(error):
                raise
            return False
        return True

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
    """One that JAX has made already, when the script turns out to have chosen MPI, or none."""

    def __init__(self, has_launcher: bool = False) -> None:
        self._has_launcher = has_launcher
        state = distributed.distributed_state()
        self.process_id: int | None = state.process_id
        self.processes: int | None = state.num_processes
        self.timeout: float = _USUAL_TIMEOUT
        self.heartbeat_seconds = heartbeat_seconds({})
        self.communicator: int | None = None
        self._disconnect = _own_shutdown()

    def facts(self) -> policy.Facts:
        return policy.Facts(launcher="mpi" if self._has_launcher else None, choice=choice.chosen())

    def must_match(self, on_mpi: bool) -> dict[str, str]:
        chosen = {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "mpi" if on_mpi else str(choice.chosen())}
        return chosen | (backend.must_match() if on_mpi else {})

    def check_part_of(self, ranks: int) -> None:
        pass

    def connect(self, job: Job | None) -> None:
        pass

    def vote(self, objection: str | None) -> str | None:
        return objection

    def why_not_on_node(self) -> str | None:
        if choice.chosen() != "mpi" and uses_accelerators():
            return policy.ON_ACCELERATORS
        if choice.chosen() != "mpi" and backend.why_not_rewritten() and trampoline.why_unknown():
            return f"this jaxlib would run in reduced mode, as {trampoline.why_unknown()}"
        is_allowed = settings.shared_memory() or self.processes == 1
        return None if is_allowed else "JAXMPI_SHARED_MEMORY is off, and MPI has no launcher"

    def share_termination(self, job: Job) -> None:
        job.status.facts["sigterm"] = preemption.Countdown().seconds_left
        _native.share_termination(job.native)

    def store(self) -> _Store:
        return _Store(self.timeout)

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
    """One that initialize() is to make, at the address that it was given."""

    def __init__(self, initialize: Callable[..., None], arguments: Arguments) -> None:
        super().__init__()
        self._initialize, self._arguments = initialize, arguments
        self.process_id, self.processes = arguments["process_id"], arguments["num_processes"]
        self.timeout = arguments["initialization_timeout"]
        self.heartbeat_seconds = heartbeat_seconds(arguments)

    def facts(self) -> policy.Facts:
        return policy.Facts(launcher=None, choice=choice.chosen())

    def connect(self, job: Job | None) -> None:
        connect(self._initialize, self._arguments)


def uses_accelerators() -> bool:
    has_tpu = glob.glob("/dev/accel?") and jax.config.values["jax_platforms"] != "cpu"
    return bool(has_tpu or discover.usable(jax.config, distributed.registered_backends()))
