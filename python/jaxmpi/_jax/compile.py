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
from jaxmpi._jax.hlo import all_to_all, overlap

_NAME = "jaxmpi"
_KEEPS_DONATIONS = releases.REWRITES_WITH_DONATIONS.include(jaxlib.version.__version__)
_REMEDY = "jaxmpi was rewriting this program. If JAXMPI_REWRITE=0 helps, please report the bug."
_TOO_LARGE = "Failed to serialize HLO module"  # What XLA says from 2 GiB.
_ASKS_TO_SWITCH = {
    all_to_all.NOT_IN_BLOCKS: all_to_all.SPLITTING_PASS,
    overlap.BETTER_APART: overlap.MERGING_PASS,
}

_clients: "weakref.WeakSet[Any]" = weakref.WeakSet()


class _Pass:
    """XLA has one list of passes for the whole process, and calls them from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_added = False
        self._compiling = self._wanted = 0
        self.runs = self.edits = 0
        self.overlap_bytes: int | None = None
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
            rewritten = None
            if self._wanted:
                rewritten = hlo.rewrite(
                    program, keeps_donations=_KEEPS_DONATIONS, overlap_bytes=self.overlap_bytes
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


def rewrite_for(client: Any, overlap_bytes: int | None) -> None:
    if why := objection():
        return settings.explain(f"programs are not rewritten: {why}")
    _clients.add(client)
    _pass.overlap_bytes = overlap_bytes
    _install()


@functools.cache
def _install() -> None:
    changes.COMPILE.wrap_call(_compile, "backend", "executable_devices", "options")
    changes.CACHE_KEY.wrap_call(_cache_key, "backend")


def _cache_key(original: Callable[[], str], client: Any) -> str:
    """Other backends cannot run what was rewritten, and may share the cache."""
    apart = f"-overlap{_pass.overlap_bytes}" * bool(_pass.overlap_bytes)
    return original() + f"-{_NAME}{hlo.VERSION}{apart}" * (client in _clients)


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
            return _with_chosen_passes(original, options)
    except jax.errors.JaxRuntimeError as error:
        if _TOO_LARGE in str(error):
            return settings.explain("a program is not rewritten: its constants are too large")
        raised, _pass.raised = _pass.raised, None
        if isinstance(raised, Exception) or _pass.edits != edits:
            (raised or error).add_note(_REMEDY)
        if raised:
            raise raised from None
        raise


def _with_chosen_passes(original: Callable[[], Any], options: Any) -> Any:
    """Our pass stops XLA, before it makes any machine code, to have one of XLA's turned on or off."""
    off, asks = {all_to_all.SPLITTING_PASS}, dict(_ASKS_TO_SWITCH)
    while True:
        runs = _pass.runs
        try:
            with internals.without_passes(options, sorted(off)):
                executable = original()
        except jax.errors.JaxRuntimeError as error:
            asked = next((text for text in _ASKS_TO_SWITCH if text in str(error)), None)
            if asked is None:
                raise
            _pass.raised = None
            if asked not in asks:  # The user's flags have a say in XLA's passes.
                return None
            off ^= {asks.pop(asked)}
        else:
            return executable if _pass.runs != runs else None  # Only ours checks the all-to-alls.
