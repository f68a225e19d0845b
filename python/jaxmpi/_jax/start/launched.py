"""The connection that initialize() makes under a launcher."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable

import jax

from jaxmpi._bootstrap import coordinator
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.gpus.share import GpuChoice
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import search, session, signals
from jaxmpi._bootstrap.mpi.library import Library
from jaxmpi._jax.private import distributed
from jaxmpi._jax.start import choice
from jaxmpi._jax.start.connection import NewConnection, uses_accelerators
from jaxmpi._jax.start.coordinator import Arguments, connect, use_address
from jaxmpi._runtime import policy, rendezvous, siblings
from jaxmpi._runtime.gateway.keys import new_key
from jaxmpi._runtime.job import Job

_VOTE_KEY = "jaxmpi/objection"
# At an address that the user gave. After that JAX does the waiting, and says what is wrong.
_GIVEN_ADDRESS_SECONDS = 2


class LaunchedConnection(NewConnection):
    def __init__(
        self,
        initialize: Callable[..., None],
        arguments: Arguments,
        launcher: Launcher,
        communicator: int | None = None,
    ) -> None:
        super().__init__(initialize, arguments)
        self.communicator, self._launcher = communicator, launcher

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
            names_coordinator=bool(self._arguments["coordinator_address"]),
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
        place = job.world if job else launcher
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
                job.mpi.node.rank if job and job.mpi and job.is_whole else launcher.local_rank,
                arguments["initialization_timeout"],
            )

    def _connect_to_coordinator(self, job: Job | None) -> None:
        arguments = self._arguments | {"cluster_detection_method": "deactivate"}
        port, is_given = os.environ.get("JAX_COORDINATOR_PORT"), arguments["coordinator_address"]
        launcher, key = self._launcher, None
        with contextlib.ExitStack() as stack:
            if job and job.mpi:
                world, root = job.mpi.world, job.coordinator_rank
                key = world.broadcast_json(new_key(), root)
                if not is_given:
                    port = port if job.is_whole else None  # Jobs cannot share one.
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
            connect(self._initialize, arguments, key)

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


def library_or_objection(launcher: Launcher, processes: int | None = None) -> Library | str:
    """Under a batch launcher: what this rank would start, or why it would rather not."""
    if processes not in (None, launcher.size):
        return (
            f"JAX's job has {processes} processes, but {launcher.title} started {launcher.size}. "
            "If all of those start MPI, set JAX_CPU_COLLECTIVES_IMPLEMENTATION=mpi"
        )
    if uses_accelerators():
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
