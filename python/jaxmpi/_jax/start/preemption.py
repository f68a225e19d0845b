"""Decides how long a SIGTERM is kept for a script that has not yet asked JAX about it."""

import gc
import sys
import time
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType

from jaxmpi._jax.private import distributed

_POLL = "reached_preemption_sync_point"
# Slurm kills a job 30 seconds after SIGTERM, and nothing would then name the cause.
_KEPT_SECONDS = 25.0


class Countdown:
    """It stands still while JAX compiles."""

    def __init__(self) -> None:
        self._left: float | None = None
        self._read_at = 0.0

    def seconds_left(self) -> str:
        if self._left is None:
            self._left = _KEPT_SECONDS * _may_poll()
        elif not any(
            frame.f_globals.get("__name__") in distributed.COMPILING for frame in _frames()
        ):
            self._left -= time.monotonic() - self._read_at
        self._read_at = time.monotonic()
        return str(round(self._left))


def _frames() -> Iterator[FrameType]:
    for innermost in sys._current_frames().values():
        yield from (frame for frame, _ in traceback.walk_stack(innermost))


def _may_poll() -> bool:
    """Whether any code that is loaded names the function, other than JAX's own."""
    functions = (each for each in gc.get_objects() if type(each) is FunctionType)
    codes = [(each.__globals__, each.__code__) for each in functions]
    codes += [(frame.f_globals, frame.f_code) for frame in _frames()]
    theirs = [pair for pair in codes if not str(pair[0].get("__name__")).startswith("jax.")]
    modules = {id(names): names for names, _ in theirs}.values()
    imported = (each for names in modules for each in list(names.values()))
    return any(_names_poll(code) for _, code in theirs) or any(
        type(each) is FunctionType and each.__name__ == _POLL for each in imported
    )


def _names_poll(code: CodeType) -> bool:
    inner = (each for each in code.co_consts if type(each) is CodeType)
    return not {_POLL, "reached_sync_point"}.isdisjoint(code.co_names) or any(
        map(_names_poll, inner)
    )
