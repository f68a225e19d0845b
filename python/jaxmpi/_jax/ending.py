"""How a rank ends: together with the others if all went well, and else taking them with it."""

import atexit
import contextlib
import functools
import gc
import io
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

from jaxmpi._bootstrap import launchers, settings
from jaxmpi._bootstrap.mpi import session
from jaxmpi._runtime import exit_status as _exit_status
from jaxmpi._runtime import state as _state

# After a failure, the script's own threads and atexit handlers get this long.
_CLEAN_UP_SECONDS = 5
_exit = os._exit
_pid = os.getpid()


@functools.cache
def install() -> None:
    """Call right after importing JAX, so as to run after the script's atexit handlers."""
    atexit.register(_at_exit)
    _exit_status.watch(_on_failure)
    os._exit = _exit_directly
    session.leave_ending_to_caller()
    if "jax" in sys.modules:
        from jaxmpi._jax import internals

        internals.wrap_shutdown(_shutdown)
    # When another rank fails this one is killed, with whatever it has not yet written.
    with contextlib.suppress(ValueError):
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """MPI_Init waits for every rank, and has no limit of its own."""
    cause = (
        f"waited {seconds} s for the other ranks to call jax.distributed.initialize(). "
        "Call it on every rank, or raise its initialization_timeout."
    )
    timer = _later(seconds, lambda: _fail(1, cause))
    try:
        yield
    finally:
        timer.cancel()


def _later(seconds: float, action: Callable[[], object]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer


def _is_awaited() -> bool:
    """Whether other ranks could wait for this process for ever."""
    if os.getpid() != _pid:
        return False
    launcher = launchers.detect()
    return bool(_state.joined or _state.job or (launcher and launcher.ignores_early_failure))


def _rank() -> int:
    if _state.job:
        return _state.job.session.world.rank
    return launcher.rank if (launcher := launchers.detect()) else 0


def _announce(cause: str) -> None:
    _flush()
    if _state.job:
        _state.job.native.claim_failure()
    settings.say(f"rank {_rank()} failed, ending the job: {cause}")


def _on_failure(status: int, cause: str) -> None:
    if _is_awaited():
        _announce(cause)
        _later(_CLEAN_UP_SECONDS, lambda: _end_job(status))


def _fail(status: int, cause: str) -> NoReturn:
    _announce(cause)
    _end_job(status)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _flush_open_files() -> None:
    """As Python's own clean-up would, which a failed rank does not wait for."""
    for candidate in gc.get_objects():
        if issubclass(type(candidate), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                candidate.flush()


def _end_job(status: int) -> NoReturn:
    _flush()
    if _state.job:
        _state.job.native.end(status, "")
    session.abort(launchers.detect(), status)
    _exit(status)


def _exit_directly(status: int) -> NoReturn:
    if _is_awaited():
        if status:
            _fail(status, f"os._exit({status})")
        _finish()  # Launchers take an exit without MPI_Finalize for a failure.
    _exit(status)


def _at_exit() -> None:
    status = _exit_status.get()
    if os.getpid() != _pid and (_state.joined or _state.job):
        _flush()
        _exit(status)  # JAX's handlers would act on the parent's connections.
    if not _is_awaited():
        return
    if status:
        logging.shutdown()
        _flush_open_files()
        _end_job(status)
    _finish()


def _finish() -> None:
    _flush()
    if "jax" in sys.modules:
        from jaxmpi._jax import drain as _drain
        from jaxmpi._jax import internals

        if internals.distributed_state().client is not None:
            internals.distributed_state().shutdown()
        elif _state.job:
            _drain.wait_for_dispatched_work()
    elif _state.job:
        _say_farewell()
    session.finalize()


def _shutdown(original: Callable[[], None]) -> None:
    from jaxmpi._jax import drain as _drain
    from jaxmpi._jax import internals

    if not _is_awaited() or internals.distributed_state().client is None:
        return original()
    if isinstance(error := sys.exception(), Exception):
        # In a `finally` block. If others wait for this rank, Python will never get to show it.
        settings.say(f"rank {_rank()} is shutting down after this:")
        traceback.print_exception(error)
    if _state.job is None:
        return original()
    _drain.wait_for_dispatched_work()
    # The farewell waits without limit, which is safe only where a rank that awaits this one will
    # notice. One in gloo or NCCL will not, so there JAX's barrier, with its limit, goes first.
    noticed = _state.job.serves_xla and not internals.has_accelerators()
    for step in (_say_farewell, original) if noticed else (original, _say_farewell):
        step()


def _say_farewell() -> None:
    assert _state.job
    if not _state.job.session.library.finalized():
        _state.job.native.farewell()
    _state.job.native.allow_exit()
