"""One rank's life. `start` is the only way in, and `end` the only way out."""

import dataclasses
import enum
import logging
import os
import signal
import sys
import threading
import time
from typing import NoReturn

from jaxmpi import _native
from jaxmpi._bootstrap import launchers, settings, uncaught
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import session, vendors
from jaxmpi._runtime import (
    exit_status,
    failure_detector,
    policy,
    tuning,
)
from jaxmpi._runtime.exit_status import Failure
from jaxmpi._runtime.jax_side import Jax
from jaxmpi._runtime.job import Job
from jaxmpi._runtime.joining import Membership
from jaxmpi._runtime.local_group import Apart
from jaxmpi._runtime.report import output
from jaxmpi._runtime.start_limits import StartLimits, later

# After a failure, the script's own threads and atexit handlers get this long.
_CLEAN_UP_SECONDS = 5
# By then a launcher has passed a Ctrl-C on to every rank.
_INTERRUPT_SECONDS = 0.2
# How long shutdown() waits for the others while an exception is being handled.
_MEETING_SECONDS = 1
# A rank that has lost the coordinator gives the others this long to say why.
_CAUSE_SECONDS = 1
_exit = os._exit


class Phase(enum.Enum):
    NOT_STARTED = enum.auto()  # The script has asked for nothing, so nothing has been changed.
    STARTED = enum.auto()  # Other ranks may wait for this one.
    FINISHING = enum.auto()  # The script has called shutdown(), or has ended well.
    FAILED = enum.auto()


class Rank:
    _jax: Jax
    _pid: int

    def __init__(self) -> None:
        self.phase = Phase.NOT_STARTED
        self._membership = Membership()
        self._launcher: Launcher | None = None
        self._tree: _native.FailureTree | None = None
        self._failure: Failure | None = None
        self._departures = 0
        self._must_part = False
        self._parting = threading.Lock()

    @property
    def job(self) -> Job | None:
        return self._membership.job

    def start(self, jax: Jax, launcher: Launcher | None) -> None:
        """Call it again to connect again, or if the script chooses MPI after connecting."""
        self._jax = jax
        if launcher or self.phase is not Phase.NOT_STARTED:  # Else the job may yet be JAX's alone.
            self._take_charge(launcher)
        settings.check_all()
        tuning.for_native()
        connects = not jax.is_connected()
        limits = StartLimits(jax, self._launcher, self._fail_at_once)
        with limits.watching_siblings(connects and not limits.is_part):
            with limits.for_mpi(all_are_here=not connects):
                facts = jax.facts()
                verdict = policy.decide(facts)
                job = self._start_mpi(verdict, limits) if verdict.starts_mpi else None
            if connects:
                _native.remember_termination()  # JAX is about to take SIGTERM.
                with limits.for_coordinator():
                    jax.connect(job)
        self._must_part = self.phase is not Phase.NOT_STARTED
        if connects:
            self._join_failure_tree()
        if verdict.collectives == "vote":
            facts = dataclasses.replace(facts, objection=jax.vote(facts.objection), voted=True)
            verdict = policy.decide(facts)
        tells = jax.process_id == 0
        if verdict.collectives == "meet":
            group, apart = self._membership.meet_on_node(jax, is_chosen=bool(facts.choice)), None
            if isinstance(group, Apart):
                apart, tells = group
            else:
                self._take_charge(None)
                job = self._membership.join(jax, group, group.rank, on_mpi=True)
            verdict = policy.decide(dataclasses.replace(facts, apart=apart, met=True))
        if verdict.starts_mpi and not job:
            with limits.for_mpi(all_are_here=True):
                job = self._start_mpi(verdict, limits)
        self._must_part = self.phase is not Phase.NOT_STARTED
        settings.explain(f"collectives: {verdict.collectives}, as {verdict.reason}")
        if verdict.is_news and tells and jax.processes != 1:
            settings.say(f"using gloo, not MPI: {verdict.reason}")
        if job and connects:
            jax.share_termination(job)
        if job and verdict.collectives == "mpi":
            jax.use_mpi(job)
        elif settings.profile() and jax.process_id == 0:
            settings.say(f"no profile is taken, as the collectives are not MPI's: {verdict.reason}")

    def _take_charge(self, launcher: Launcher | None) -> None:
        was_started = self.phase is not Phase.NOT_STARTED
        if self.phase is not Phase.FAILED:
            self.phase = Phase.STARTED
        if was_started:
            return
        self._launcher, self._pid = launcher, os.getpid()
        launchers.claim()
        before_mpi = bool(launcher and launcher.keeps_status_better_than_mpi)
        _native.ask_launcher_with(self._ask_launcher, before_mpi)
        exit_status.watch(self._fail)
        os._exit = self._exit_directly
        output.write_each_line_at_once()
        if launcher and (process := launcher.process()):
            _native.watch_launcher(process.pid, launcher.rank)

    def _join_failure_tree(self) -> None:
        jax, launcher = self._jax, self._launcher
        if not launcher or not launcher.ignores_failures:
            return
        is_in_it = self._tree and not self._tree.has_left
        spans_launch = jax.processes == launcher.size
        # Without MPI, a job of another size may have processes that would not take part.
        if not is_in_it and jax.process_id is not None and (spans_launch or self._has_mpi()):
            self._tree = failure_detector.connect(
                jax.store(),
                jax.process_id,
                jax.processes or 1,
                spans_launch=spans_launch,
                remedy=launcher.option_to_end_at_failure,
            )

    def _has_mpi(self) -> bool:
        return bool(self.job and self.job.mpi)

    def _start_mpi(self, verdict: policy.Verdict, limits: StartLimits) -> Job | None:
        self._take_charge(None)
        on_mpi = verdict.collectives == "mpi"
        return self._membership.over_mpi(self._jax, self._launcher, limits, on_mpi=on_mpi)

    def shut_down(self) -> None:
        """jax.distributed.shutdown(). It waits for all, which must not hide a failure under way."""
        if self.phase is Phase.NOT_STARTED or os.getpid() != self._pid:
            return self._jax.disconnect()
        if self.phase is Phase.FAILED:
            return
        self.phase = Phase.FINISHING
        if not exit_status.failure_of(sys.exception() or uncaught.exception()):
            self.part(unless_awaited=True)
        elif not self._leaving_is_noticed() and threading.main_thread().is_alive():
            # The script may survive the exception, and JAX's barrier would not wait for `end`.
            later(0, self.part).join(_MEETING_SECONDS)

    def _leaving_is_noticed(self) -> bool:
        """By a rank that awaits this one in a collective. One in gloo or NCCL would wait on."""
        return bool(self.job and self.job.serves_xla and not self._jax.has_accelerators())

    def part(self, *, unless_awaited: bool = False) -> None:
        """Waits for this rank's work and for the other ranks, and disconnects JAX.

        With `unless_awaited`, it leaves the rest for later once another rank awaits this one.
        """
        jax, job = self._jax, self.job
        with self._parting:
            if not self._must_part:
                return jax.disconnect()
            if job and job.serves_xla and not self._failure:
                jax.drain()
            profiler = job.profiler if job else None
            if job and profiler:
                profiler.ended_at = profiler.ended_at or time.monotonic()
                if job.mpi_is_finalized():
                    profiler.finish_without_mpi()
            if not self._leaving_is_noticed():
                jax.disconnect()  # Its barrier has a limit, and `leave` has none.
            if job and not job.mpi_is_finalized():
                if not job.native.leave(self._departures + 1, unless_awaited):
                    return
                self._departures += 1
                if profiler:
                    profiler.finish()
            self._must_part = False
            jax.disconnect()
            if job:
                job.native.allow_exit(True)
            elif self._tree and not self._failure:  # With MPI, MPI_Finalize is yet to come.
                self._tree.leave(0)

    def end(self) -> None:
        """Ends this rank together with the others if all went well, and else ends them too."""
        if failure := exit_status.failure_of(uncaught.exception()):
            self._fail(failure)  # The script may have replaced our excepthook.
        output.flush_streams()
        if os.getpid() != self._pid:  # JAX's handlers would act on the parent's connections.
            _exit(self._failure.status if self._failure else 0)
        if self.job:
            self.job.native.note_script_ended()
        if self._failure:
            logging.shutdown()
            output.flush_open_files()
            time.sleep(_INTERRUPT_SECONDS * self._failure.is_deliberate)
            if self._others_may_be_saving():
                if self.job is None and threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGINT, signal.SIG_DFL)  # For a second Ctrl-C.
                self.part(unless_awaited=True)
            self._abort(self._failure.status)
        self.phase = Phase.FINISHING
        if self.job and self.job.native.node_was_interrupted():
            output.flush_open_files()  # A rank that Ctrl-C has ended is about to end this one.
        if not self._must_part and self.job and self.job.serves_xla:
            self._jax.drain()  # Work from after shutdown().
        self.part()
        if self._membership.session:
            self._membership.session.finalize()
        if self._tree:
            self._tree.leave(0)

    def _exit_directly(self, status: int) -> NoReturn:
        if os.getpid() == self._pid and not (status and self._fails_alone()):
            if status:
                self._fail_at_once(Failure(status, f"os._exit({status})"))
            self.end()  # Launchers take an exit without MPI_Finalize for a failure.
        _exit(status)

    def _fails_alone(self) -> bool:
        """Whether nobody waits for this process, so that Python may end it as it always does."""
        if self._launcher or self._membership.session or os.getpid() != self._pid:
            return False
        return not (self._must_part and self.job and self.job.world.size > 1)

    def _fail(self, failure: Failure) -> bool:
        """False if the failure is left to Python."""
        if self._failure or self._fails_alone():
            return bool(self._failure)
        self.phase, self._failure = Phase.FAILED, failure
        if os.getpid() != self._pid:
            return True
        self._announce(failure)
        if threading.main_thread().is_alive():  # Else the script's clean-up is over.
            later(
                _CLEAN_UP_SECONDS,
                lambda: self._others_may_be_saving() or self._abort(failure.status),
            )
        return True

    def abandon(self, failure: Failure) -> None:
        """For a failure after which devices wait for ever, whatever the script makes of it.

        The script has a while to print the error and clean up, if it gets the error at all.
        """
        if not self._fail(failure):
            self._fail_at_once(failure)
        later(_CLEAN_UP_SECONDS, lambda: self._abort(failure.status))

    def _fail_at_once(self, failure: Failure) -> NoReturn:
        self.phase, self._failure = Phase.FAILED, failure
        self._announce(failure)
        self._abort(failure.status)

    def _others_may_be_saving(self) -> bool:
        """Whether this rank stops because of a Ctrl-C that the other ranks have had too."""
        assert self._failure
        if self.job is None:
            return self._failure.cause == KeyboardInterrupt.__name__
        return self._failure.is_deliberate and self.job.native.node_was_interrupted()

    def _announce(self, failure: Failure) -> None:
        output.flush_streams()
        if failure.has_lost_coordinator():
            time.sleep(_CAUSE_SECONDS)
        number = self._launcher.rank if self._launcher else 0
        if self.job:
            number = self.job.world.launcher_rank
            if not self.job.native.claim_failure(failure.status):
                return  # One line for the node is enough.
        settings.say(f"rank {number} failed, ending the job: {failure.cause}")

    def _abort(self, status: int) -> NoReturn:
        output.flush_streams()
        if self._membership.session:
            vendors.unlink_shared_memory()
        if self.job:
            self.job.native.end(status, "")
        # A batch system would end every task with a status of its own, so it is the last resort.
        if not (self._tree and self._tree.end_all(status)):
            self._ask_launcher(status)
        _exit(status)

    def _ask_launcher(self, status: int) -> None:
        """To end the job. A batch system is not asked if its other tasks are independent."""
        launcher, mpi = self._launcher, self._membership.session
        if launcher and launcher.ignores_failures and not (mpi and mpi.is_running()):
            is_part = self._jax.processes not in (None, launcher.size)
            launcher = None if is_part else launcher
        session.abort(mpi, launcher, status)


this_rank = Rank()
