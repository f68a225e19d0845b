"""Learns that Python is about to exit with a failure, which it tells no atexit handler."""

import ctypes
import gc
import os
import signal
import sys
from collections.abc import Callable
from types import TracebackType
from typing import NamedTuple

from jaxmpi import _native
from jaxmpi._bootstrap import uncaught
from jaxmpi._bootstrap.errors import Error


class Failure(NamedTuple):
    status: int
    cause: str
    is_deliberate: bool = False  # A Ctrl-C or a sys.exit, rather than an error.

    def has_lost_coordinator(self) -> bool:
        """Whether it is JAX's error for a request that the coordinator did not answer."""
        return self.cause.startswith(
            ("JaxRuntimeError: UNAVAILABLE", "XlaRuntimeError: UNAVAILABLE")
        )


def failure_of(error: BaseException | None) -> Failure | None:
    """What it would mean if this exception ended the script."""
    if error is None or isinstance(error, GeneratorExit):
        return None
    if isinstance(error, SystemExit):
        code = error.code
        status = code & 0xFF if isinstance(code, int) else int(code is not None)
        return Failure(status, f"sys.exit({code!r})", True) if status else None
    if isinstance(error, Error):
        return Failure(1, str(error))
    cause = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
    if isinstance(error, KeyboardInterrupt):
        return Failure(128 + signal.SIGINT, cause, True)
    return Failure(1, cause)


def watch(on_failure: Callable[[Failure], bool]) -> None:
    """Calls back before Python joins threads or runs atexit handlers. True says: printed."""

    def report(error: BaseException) -> bool:
        return bool((failure := failure_of(error)) and on_failure(failure))

    _watch_exceptions(report)
    _watch_system_exit(report)


def _watch_exceptions(report: Callable[[BaseException], bool]) -> None:
    previous, pid = sys.excepthook, os.getpid()

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        # Libraries call the hook just to print.
        is_reported = error is uncaught.exception() and os.getpid() == pid and report(error)
        if not (is_reported and isinstance(error, Error)):  # The text of ours says it all.
            previous(kind, error, traceback)

    sys.excepthook = excepthook


def _watch_system_exit(report: Callable[[BaseException], bool]) -> None:
    """An uncaught SystemExit has no hook. The interpreter only reads its `code`, so watch that."""
    members = gc.get_referents(vars(SystemExit))[0]
    slot = members["code"]

    def read(error: SystemExit) -> object:
        if sys._getframe().f_back is None:  # No Python code is left to be the reader.
            report(error)
        return slot.__get__(error)

    members["code"] = property(read, slot.__set__, slot.__delete__)
    # Never freed: Python 3.12 clears this type so late that a finalizer of ours would crash it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(read))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):
        _native.raise_instances()
