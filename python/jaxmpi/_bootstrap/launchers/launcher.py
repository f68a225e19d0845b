import os
import stat
from collections.abc import Mapping

from . import ancestry


class Launcher:
    """What one launcher's variables say. A subclass names them."""

    name: str
    title: str
    rank_variables: tuple[str, ...]  # The first that is set counts.
    size_variable = ""
    local_rank_variable = ""
    local_size_variable = ""  # Set only if all of those ranks are children of one process.
    required: tuple[str, ...] = ()  # Without any of these, the others are leftovers.
    programs: tuple[str, ...] = ()  # Its processes that are a rank's parent.
    # A batch launcher also starts jobs that have nothing to do with MPI.
    batch = False
    # It belongs to one MPI, and only libraries that speak this can run under it.
    protocol: str | None = None
    # It can hang if a rank starts MPI while it is ending the job for another rank's failure.
    hangs_on_latecomers = False
    remedy = ""  # For when it offers nothing that the library speaks.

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
    def first_host(self) -> str | None:
        """Where rank 0 runs, if that can be known without MPI."""
        return None

    @property
    def job_id(self) -> str:
        """Tells this job from others on `first_host`."""
        return ""

    @property
    def offers(self) -> set[str]:
        """The protocols by which a library could start: "pmi", "pmix" or "cray"."""
        if self.protocol:
            return {self.protocol}
        marks = {
            "pmi": () if self._pmi_socket_is_closed() else ("PMI_FD", "PMI_PORT"),
            "pmix": ("PMIX_NAMESPACE",),
            "cray": ("PALS_APID", "PMI_CONTROL_PORT"),
        }
        return {name for name, variables in marks.items() if any(map(self.environ.get, variables))}

    def lost_connection(self) -> bool:
        """Whether the socket that a rank inherits was closed, as it is in the rank's children."""
        return self.protocol == "pmi" and self._pmi_socket_is_closed()

    def _pmi_socket_is_closed(self) -> bool:
        descriptor = self.number("PMI_FD")
        if descriptor is None:
            return False
        try:
            return not stat.S_ISSOCK(os.fstat(descriptor).st_mode)
        except OSError:
            return True

    def process(self) -> ancestry.Ancestor | None:
        """The one that started this rank, unless it is a batch system's."""
        found = (ancestor for ancestor in ancestry.ancestors() if ancestor.name in self.programs)
        return None if self.batch else next(found, None)

    def installation(self) -> str | None:
        """The prefix of the MPI that this launcher came with."""
        process = self.process()
        executable = process.executable() if process else None
        return executable and os.path.dirname(os.path.dirname(executable))

    def abort(self, status: int) -> None:
        """Asks it to end the job, from a rank that has not started MPI."""
