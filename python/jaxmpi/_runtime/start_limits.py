"""Ends a start that would wait for ever, and says for whom."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import vendors
from jaxmpi._runtime import (
    members,
    siblings,
)
from jaxmpi._runtime.exit_status import Failure
from jaxmpi._runtime.jax_side import Jax
from jaxmpi._runtime.report import words


class StartLimits:
    def __init__(
        self, jax: Jax, launcher: Launcher | None, fail: Callable[[Failure], object]
    ) -> None:
        self._jax, self._launcher, self._fail = jax, launcher, fail
        self.is_part = members.is_part(jax, launcher)

    def watching_siblings(self, are_awaited: bool) -> contextlib.AbstractContextManager[None]:
        def fail(failure: Failure) -> None:
            cause = f"{failure.cause} {members.NEEDS_ALL * self.is_part}".strip()
            self._fail(Failure(failure.status, cause))

        if self._launcher and are_awaited:
            return siblings.watching(self._launcher, fail)
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def for_mpi(self, *, all_are_here: bool) -> Iterator[None]:
        """MPI_Init waits for every rank, and has no limit of its own."""
        seconds, launcher = self._jax.timeout, self._launcher
        cause = (
            f"MPI_Init did not return within {seconds} s."
            if all_are_here
            else f"waited {seconds} s for the other ranks to call jax.distributed.initialize(). "
            "Call it on every rank, or raise its initialization_timeout. If all did, then "
            "MPI_Init hangs."
        )
        cause += (
            " Check that the MPI library fits the launcher and the network (`jaxmpi doctor`), or "
            f"set JAX_CPU_COLLECTIVES_IMPLEMENTATION=gloo. {launcher.remedy if launcher else ''}"
        )
        if self.is_part and self._jax.communicator is None:
            cause = f"waited {seconds} s for MPI to start. {members.NEEDS_ALL}"

        def fail() -> None:
            self._fail_if_one_is_stopped()
            self._fail(Failure(1, cause.strip()))

        with _unless_done_within(seconds, fail):
            yield

    def for_coordinator(self) -> contextlib.AbstractContextManager[None]:
        """At its own limit JAX aborts, and names nobody."""
        return _unless_done_within(0.9 * self._jax.timeout, self._fail_if_one_is_stopped)

    def _fail_if_one_is_stopped(self) -> None:
        if stopped := siblings.stopped(self._launcher) if self._launcher else {}:
            for pid in stopped:
                vendors.unlink_shared_memory(pid)
            cause = f"a signal or a debugger has stopped {words.ranks(stopped.values())}"
            self._fail(Failure(1, f"{cause} in jax.distributed.initialize()"))


def later(seconds: float, action: Callable[[], object]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer


@contextlib.contextmanager
def _unless_done_within(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    timer = later(seconds, action)
    try:
        yield
    finally:
        timer.cancel()
