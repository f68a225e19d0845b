import contextlib
import os
import select
import stat
from collections.abc import Callable, Mapping

from . import ancestry


class Launcher:
    """What one launcher's variables say. A subclass names them."""

    name: str  # As `jaxmpi.info()["launcher"]` gives it.
    title: str  # As messages give it.

    # The names of the variables that it sets for each rank. Leave out those that it does not have.
    rank_variables: tuple[str, ...]  # The rank. The first of these that is set counts.
    size_variable = ""  # The number of ranks in the job.
    local_rank_variable = ""  # The rank's number on its node.
    # The number of ranks on the node. Use the first name if they are all children of one process,
    # by which they can then find and watch each other. Use the second if they may not be.
    local_size_variable = ""
    node_size_variable = ""
    # Unless all of these are set too, the variables above count as left over from another job.
    required: tuple[str, ...] = ()

    # The names of its processes that can be a rank's parent, as `ps -o comm` shows them.
    programs: tuple[str, ...] = ()
    # True for a batch launcher, which also starts jobs that have nothing to do with MPI.
    batch = False
    # Set this if it has only one protocol for starting MPI, which the library must then speak.
    # Otherwise `offers` finds the protocols from the environment.
    protocol: str | None = None
    remedy = ""  # What the user should do if it offers no protocol that the library speaks.

    # True if it can hang when a rank starts MPI while it ends the job for another rank's failure.
    hangs_on_latecomers = False
    # True if it lets the other ranks run on when one fails, so that they must watch each other.
    ignores_failures = False
    option_to_end_at_failure = ""  # Its own option that changes that, for messages.
    # True if its `abort` gives the job the failed rank's status, which MPI_Abort would lose.
    keeps_status_better_than_mpi = False

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ

    def number(self, *variables: str) -> int | None:
        values = (self.environ.get(variable, "").strip() for variable in variables)
        return next((int(value) for value in values if value.isdecimal()), None)

    def is_present(self) -> bool:
        rank = self.number(*self.rank_variables)
        complete = all(self.environ.get(variable) for variable in self.required)
        return complete and rank is not None and (self.size is None or rank < self.size)

    @property
    def rank(self) -> int:
        return self.number(*self.rank_variables) or 0

    @property
    def size(self) -> int | None:
        return self.number(self.size_variable)

    @property
    def local_rank(self) -> int | None:
        return self.number(self.local_rank_variable)

    @property
    def local_size(self) -> int | None:
        """How many ranks are children of `parent`."""
        return self.number(self.local_size_variable)

    @property
    def ranks_on_node(self) -> int | None:
        return self.local_size or self.number(self.node_size_variable)

    @property
    def hosts(self) -> list[str]:
        """The job's, if they can be known without MPI. Rank 0 is usually on the first."""
        return []

    @property
    def places_ranks_freely(self) -> bool:
        """Whether the user has chosen each rank's host."""
        return False

    @property
    def job_id(self) -> str:
        """Tells this job from others on its hosts."""
        return ""

    @property
    def launch_id(self) -> str:
        """The same, from variables that only a launch sets."""
        return self.job_id

    @property
    def offers(self) -> set[str]:
        """The protocols by which a library could start: "pmi", "pmi2", "pmix" or "cray"."""
        if self.protocol:
            return {self.protocol}
        marks = {
            "pmi": () if self.pmi_socket_is_closed() else ("PMI_FD", "PMI_PORT"),
            "pmix": ("PMIX_NAMESPACE",),
            "cray": ("PALS_APID", "PMI_CONTROL_PORT"),
        }
        return {name for name, variables in marks.items() if any(map(self.environ.get, variables))}

    def lost_connection(self) -> bool:
        """Whether the socket that a rank inherits was closed, as it is in the rank's children."""
        return self.protocol == "pmi" and "PMI_FD" in self.environ and self._pmi_socket() is None

    def _pmi_socket(self) -> int | None:
        descriptor = self.number("PMI_FD")
        with contextlib.suppress(OSError):
            if descriptor is not None and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                return descriptor
        return None

    def pmi_socket_is_closed(self) -> bool:
        """By a wrapper, or by the launcher when an earlier script finalized MPI."""
        descriptor = self._pmi_socket()
        if descriptor is None:
            return self.number("PMI_FD") is not None
        poll = select.poll()
        poll.register(descriptor, select.POLLRDHUP)
        return bool(poll.poll(0))

    def why_no_pmi(self) -> str:
        if not self.pmi_socket_is_closed():
            return f"{self.title} offers no PMI or PMIx to start MPI with. {self.remedy}".strip()
        return (
            f"the connection to {self.title} (PMI_FD) is closed. It serves one MPI_Init, so start "
            f"each script by a launch of its own. In a wrapper, use os.execv, or pass "
            "close_fds=False to subprocess."
        )

    def parent(self) -> ancestry.Ancestor | None:
        """The process that started this rank."""
        return next((each for each in ancestry.ancestors() if each.name in self.programs), None)

    def process(self) -> ancestry.Ancestor | None:
        """The parent, unless it is a batch system's."""
        return None if self.batch else self.parent()

    def installation(self) -> str | None:
        """The prefix of the MPI that this launcher came with."""
        process = self.process()
        executable = process.executable() if process else None
        return executable and os.path.dirname(os.path.dirname(executable))

    def abort(self, status: int) -> None:
        """Asks it to end the job, from a rank that has not started MPI."""

    def await_other_tasks(self, explain: Callable[[str], None]) -> None:
        """At the end of a task that has no MPI, if the launcher would harm the others for it.

        `explain` gets a text for the user if that takes long.
        """

    def why_early_exits_harm(self) -> str | None:
        """A warning, if `await_other_tasks` is needed and cannot work."""
        return None
