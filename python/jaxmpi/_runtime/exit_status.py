"""Learns that Python is about to exit with a failure, which it tells no atexit handler."""

import ctypes
import gc
import signal
import sys
from collections.abc import Callable
from types import TracebackType
from typing import NoReturn

_status: int | None = None


def get() -> int:
    if _status is not None:
        return _status
    # The script may have replaced our excepthook.
    return 1 if getattr(sys, "last_value", None) is not None else 0


def watch(on_failure: Callable[[int, str], None]) -> None:
    """Calls `on_failure(status, cause)` before Python joins threads or runs atexit handlers."""

    def record(status: int, cause: str) -> None:
        global _status
        _status = status
        if status:
            on_failure(status, cause)

    if not sys.flags.inspect and not hasattr(sys, "ps1"):  # A prompt outlives its errors.
        _watch_exceptions(record)
    _watch_system_exit(record)


def _is_interpreters_call() -> bool:
    """Whether our caller was called with no Python code left on the stack."""
    return sys._getframe(1).f_back is None


def _watch_exceptions(record: Callable[[int, str], None]) -> None:
    previous = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        if error is getattr(sys, "last_value", None):  # Libraries call the hook just to print.
            status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
            record(status, ": ".join([kind.__name__, *str(error).strip().splitlines()[:1]]))
        previous(kind, error, traceback)

    sys.excepthook = excepthook


def _watch_system_exit(record: Callable[[int, str], None]) -> None:
    """An uncaught SystemExit has no hook. The interpreter only reads its `code`, so watch that."""
    members = gc.get_referents(vars(SystemExit))[0]
    slot = members["code"]

    def read(error: SystemExit) -> object:
        code = slot.__get__(error)
        if _is_interpreters_call():
            status = code & 0xFF if isinstance(code, int) else int(code is not None)
            record(status, f"sys.exit({code!r})")
        return code

    members["code"] = property(read, slot.__set__, slot.__delete__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):
        sys.exit = _exit_with_an_instance


def _exit_with_an_instance(status: object = None, /) -> NoReturn:
    """Python 3.11's own passes the bare status, and makes no exception unless one is caught."""
    raise SystemExit(status)
