"""Finds the script's threads that could still launch a program, for the deadlock detector."""

import sys
import threading
import time
import traceback
from types import FrameType

# Devices that wait use less of a core than this.
_BUSY = 0.1
_SAMPLE_SECONDS = 0.1
_UNKNOWN_THREAD = 0
_WAITS = {
    *(f"threading.{name}" for name in ("wait", "join", "_wait_for_tstate_lock", "_shutdown")),
    "concurrent.futures.thread._worker",
    "multiprocessing.pool.worker",
    f"{__name__}.acquire",
}
_HOUSEKEEPERS = {
    *(f"multiprocessing.pool._handle_{name}" for name in ("workers", "tasks", "results")),
    "tqdm._monitor.run",
    "jaxmpi._runtime.status_service._serve",
}


def acquire(lock: threading.Lock) -> None:
    """A thread that waits here does not count."""
    lock.acquire()


def sample() -> str:
    """1 if the process computes and else 0, and then the active threads."""
    active, used = _active_threads(), time.process_time()
    time.sleep(_SAMPLE_SECONDS)
    computing = time.process_time() - used > _BUSY * _SAMPLE_SECONDS
    return " ".join(map(str, [int(computing), *active, *_active_threads()]))


def _active_threads() -> list[int]:
    known = {thread.ident: thread.native_id for thread in threading.enumerate()}
    return [
        known.get(ident) or _UNKNOWN_THREAD
        for ident, frame in sys._current_frames().items()
        if not is_idle(frame)
    ]


def is_idle(frame: FrameType) -> bool:
    """Whether it sleeps until another thread wakes it, or is known never to use JAX."""
    top, *callers = (
        f"{each.f_globals.get('__name__')}.{each.f_code.co_name}"
        for each, _ in traceback.walk_stack(frame)
    )
    if top in _WAITS and frame.f_locals.get("timeout") in (None, -1):
        return True
    return not _HOUSEKEEPERS.isdisjoint([top, *callers])
