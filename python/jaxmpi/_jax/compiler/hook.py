"""Has XLA run our pass on the programs that are marked for it."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jaxlib.version

from jaxmpi._bootstrap import settings
from jaxmpi._jax import changes
from jaxmpi._jax.compiler import all_to_all, donations, rewrite
from jaxmpi._jax.private import mlir, passes, releases

_KEEPS_DONATIONS = releases.REWRITES_WITH_DONATIONS.include(jaxlib.version.__version__)
_REMEDY = "jaxmpi was rewriting this program. If JAXMPI_REWRITE=0 helps, please report the bug."
_TOO_LARGE = "Failed to serialize HLO module"  # What XLA says from 2 GiB.


class _Pass:
    """XLA has one list of passes for the whole process, and calls them from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_added = False
        self._compiling = 0
        self.runs = self.edits = self.donations = 0
        self.raised: BaseException | None = None

    @contextlib.contextmanager
    def compiling(self, wanted: bool) -> Iterator[None]:
        """It is removed only when nothing compiles, or XLA might free it without the GIL."""
        with self._lock:
            if wanted and not self._is_added:
                passes.add_hlo_pass(rewrite.MARK, self._run)
                self._is_added = True
            self._compiling += 1
        try:
            yield
        finally:
            with self._lock:
                self._compiling -= 1
                if self._is_added and not self._compiling:
                    passes.remove_hlo_pass(rewrite.MARK)
                    self._is_added = False

    def _run(self, program: bytes) -> bytes | None:
        try:
            rewritten = rewrite.rewrite(program, keeps_donations=_KEEPS_DONATIONS)
        except BaseException as error:
            self.raised = error  # XLA keeps only its text, even of a KeyboardInterrupt.
            raise
        if rewritten is None:
            return None
        self.runs += 1
        self.edits += rewritten.serialized is not None
        self.donations += rewritten.protects_donations
        return rewritten.serialized


_pass = _Pass()


def marked(module: Any, options: rewrite.Options) -> Any:
    """Takes StableHLO, and gives a copy."""
    _install()
    return mlir.with_frontend_attribute(module, rewrite.MARK, rewrite.mark_of(options))


@functools.cache
def _install() -> None:
    changes.COMPILE.wrap_call(
        _compile, "module", "backend", "executable_devices", "options", "host_callbacks"
    )


def _compile(
    original: Callable[[], Any],
    module: Any,
    client: Any,
    devices: Any,
    options: Any,
    callbacks: Any,
) -> Any:
    executable, donated = None, _pass.donations
    if rewrite.MARK in mlir.frontend_attributes(module):
        executable = _compile_rewritten(original, options)
    if executable and _pass.donations != donated:
        restored = donations.restore(executable.serialize())
        return client.deserialize_executable(restored, devices, options, callbacks)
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
        with passes.without_pass(options, all_to_all.SPLITTING_PASS):
            executable = original()
    except jax.errors.JaxRuntimeError as error:
        if all_to_all.NOT_IN_BYTES not in str(error):
            raise
        _pass.raised = None
        return None
    return executable if _pass.runs != runs else None
