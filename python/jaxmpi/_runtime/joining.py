"""Joins the other processes of the job: over MPI, or on one node without it."""

import math

from jaxmpi import _native
from jaxmpi._bootstrap import launchers, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.group import Group
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import search
from jaxmpi._bootstrap.mpi.session import Session
from jaxmpi._runtime import agreement, interrupts, local_group, members, siblings, tuning
from jaxmpi._runtime.jax_side import Jax
from jaxmpi._runtime.job import Job
from jaxmpi._runtime.local_group import Apart, LocalGroup
from jaxmpi._runtime.start_limits import StartLimits

_REPORT_SECONDS = 3
_ARRIVAL_SECONDS = 5  # After this long, a process is taken to lack jaxmpi.


class Membership:
    """A process has one native job for life. It may connect again with the same others."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.session: Session | None = None
        self._has_met_on_node = False

    def over_mpi(
        self, jax: Jax, launcher: Launcher | None, limits: StartLimits, *, on_mpi: bool
    ) -> Job | None:
        """None for a part of the launcher's ranks, until JAX has connected them."""
        if self._has_met_on_node:
            raise Error(
                "this process has been in a JAX job without MPI, and cannot join one over MPI. "
                "Run that job by itself."
            )
        self.session = mpi = self.session or Session(search.find(launcher), launcher)
        search.check_unchanged(mpi.library)
        if self.job is None:
            if launcher and not mpi.is_running():
                siblings.pause_if_job_is_ending(launcher)
            with limits.watching_siblings(limits.is_part and not mpi.library.initialized()):
                mpi.start_library()
            if not members.join(jax, mpi):
                return None
        elif not jax.is_connected() and (limits.is_part or not mpi.is_whole()):
            raise Error(
                "this rank has been in a JAX job before, and can connect again only in a job of "
                "all the launcher's ranks. Call initialize() once, and run the next job by itself."
            )
        process_id = mpi.world.rank if jax.process_id is None else jax.process_id
        return self.join(jax, mpi, process_id, on_mpi=on_mpi)

    def meet_on_node(self, jax: Jax, *, is_chosen: bool) -> LocalGroup | Apart:
        assert jax.process_id is not None
        assert jax.processes is not None
        # A process may choose "mpi" long after it has connected.
        patience = jax.timeout if is_chosen else _ARRIVAL_SECONDS
        objection, job = jax.why_not_on_node(), self.job
        group = local_group.meet(jax.store(), jax.process_id, jax.processes, objection, patience)
        if isinstance(group, LocalGroup):
            place = [job.node.job, job.process_id, job.world.size] if job else None
            places = group.allgather_json(place or self._has_met_on_node)
            is_same = places == [[place and place[0], at, group.size] for at in range(group.size)]
            if is_same or not any(places):
                self._has_met_on_node = not self.session
                if group.size == 1 and (launcher := launchers.detect()):
                    group.launcher_rank = launcher.rank  # One of several copies of the script.
                return group
            group = Apart("a process has been in another job before", group.rank == 0)
        if self._has_met_on_node:
            self.job = None
        return group

    def join(self, jax: Jax, peers: Session | Group, process_id: int, *, on_mpi: bool) -> Job:
        world = peers if isinstance(peers, Group) else peers.world
        knobs = {f"{name} in JAXMPI_TUNE": value for name, value in tuning.in_effect().items()}
        build = {"jaxmpi's version": agreement.BUILD}
        agreement.check(world, build | jax.must_match(on_mpi) | knobs)
        if self.job is None:
            self.job = Job(peers, process_id)
            # A collective that waits for a stopped rank says more, so it comes first.
            limit = min(jax.heartbeat_seconds, settings.timeout() or math.inf)
            _native.watch_neighbour(self.job.native, limit + _REPORT_SECONDS)
            _native.report_crashes(self.job.native)
            if self.job.mpi or world.size > 1:
                interrupts.count(self.job.native)
        elif self.job.process_id != process_id:
            raise Error(
                f"this rank joined as process {self.job.process_id} before, and cannot become "
                f"{process_id}. Pass the same process_id each time."
            )
        self.job.resume()
        return self.job
