"""Has programs for our CPU client rewritten while XLA compiles them."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sized
from typing import Any

import jax
import jaxlib.version

from jaxmpi._bootstrap import settings
from jaxmpi._jax import changes, hlo, internals, releases
from jaxmpi._jax.hlo import all_to_all

_NAME = "jaxmpi"
_KEEPS_DONATIONS = releases.REWRITES_WITH_DONATIONS.include(jaxlib.version.__version__)
_REMEDY = "jaxmpi was rewriting this program. If JAXMPI_REWRITE=0 helps, please report the bug."
_TOO_LARGE = "Failed to serialize HLO module"  # What XLA says from 2 GiB.

_clients: "weakref.WeakSet[Any]" = weakref.WeakSet()


class _Pass:
    """XLA has one list of passes for the whole process, and calls them from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_added = False
        self._compiling = self._wanted = 0
        self.runs = self.edits = 0
        self.raised: BaseException | None = None

    @contextlib.contextmanager
    def compiling(self, wanted: bool) -> Iterator[None]:
        """It is removed only when nothing compiles, or XLA might free it without the GIL."""
        with self._lock:
            if wanted and not self._is_added:
                internals.add_hlo_pass(_NAME, self._run)
                self._is_added = True
            self._compiling, self._wanted = self._compiling + 1, self._wanted + wanted
        try:
            yield
        finally:
            with self._lock:
                self._compiling, self._wanted = self._compiling - 1, self._wanted - wanted
                if self._is_added and not self._compiling:
                    internals.remove_hlo_pass(_NAME)
                    self._is_added = False

    def _run(self, program: bytes) -> bytes | None:
        try:
            rewritten = (
                hlo.rewrite(program, keeps_donations=_KEEPS_DONATIONS) if self._wanted else None
            )
        except BaseException as error:
            self.raised = error  # XLA keeps only its text, even of a KeyboardInterrupt.
            raise
        self.runs += 1
        self.edits += rewritten is not None
        return rewritten


_pass = _Pass()


def objection() -> str | None:
    """Why programs are not rewritten."""
    if not settings.rewrite():
        return "JAXMPI_REWRITE is off"
    if not releases.REWRITES.include(jaxlib.version.__version__):
        return (
            f"rewriting needs a jaxlib from {releases.REWRITES.first} to {releases.REWRITES.last}"
        )
    name = internals.missing_for_rewrites()
    return name and f"this JAX lacks {name}"


def rewrite_for(client: Any) -> None:
    if why := objection():
        return settings.explain(f"programs are not rewritten: {why}")
    _clients.add(client)
    _install()


@functools.cache
def _install() -> None:
    changes.COMPILE.wrap_call(_compile, "backend", "executable_devices", "options")
    changes.CACHE_KEY.wrap_call(_cache_key, "backend")


def _cache_key(original: Callable[[], str], client: Any) -> str:
    """Other backends cannot run what was rewritten, and may share the cache."""
    return original() + f"-{_NAME}{hlo.VERSION}" * (client in _clients)


def _compile(original: Callable[[], Any], client: Any, devices: Sized, options: Any) -> Any:
    executable = None
    if len(devices) > 1 and client in _clients:
        executable = _compile_rewritten(original, options)
    with _pass.compiling(wanted=False):
        return executable or original()


def _compile_rewritten(original: Callable[[], Any], options: Any) -> Any:
    """None only where it is so for all ranks: one that went on unrewritten would disagree."""
    edits = _pass.edits
    try:
        with _pass.compiling(wanted=True):
            return _with_whole_all_to_alls(original, options) or original()
    except jax.errors.JaxRuntimeError as error:
        if _TOO_LARGE in str(error):
            return settings.explain("a program is not rewritten: its constants are too large")
        raised, _pass.raised = _pass.raised, None
        if isinstance(raised, Exception) or _pass.edits != edits:
            (raised or error).add_note(_REMEDY)
        if raised:
            raise raised from None
        raise


def _with_whole_all_to_alls(original: Callable[[], Any], options: Any) -> Any:
    """None unless our pass has checked them all."""
    runs = _pass.runs
    try:
        with internals.without_pass(options, all_to_all.SPLITTING_PASS):
            executable = original()
    except jax.errors.JaxRuntimeError as error:
        if all_to_all.NOT_IN_BLOCKS not in str(error):
            raise
        _pass.raised = None
        return None
    return executable if _pass.runs != runs else None
