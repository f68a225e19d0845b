"""Keeps the script's signal handlers from MPI libraries, which install their own unasked."""

import contextlib
import ctypes
import signal
from collections.abc import Iterator

# These keep even their default action: MPICH takes SIGUSR1, and its UCX takes SIGHUP.
_SENT_BY_USERS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class _Action(ctypes.Structure):
    _fields_ = (("handler", ctypes.c_void_p), ("rest", ctypes.c_byte * 248))


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Python's `signal` cannot do this: it knows only its own handlers, on the main thread."""
    sigaction = ctypes.CDLL(None).sigaction
    kept = {}
    for number in signal.valid_signals():
        action = _Action()
        sigaction(number, None, ctypes.byref(action))
        if action.handler or number in _SENT_BY_USERS:
            kept[number] = action
    try:
        yield
    finally:
        for number, action in kept.items():
            sigaction(number, ctypes.byref(action), None)
