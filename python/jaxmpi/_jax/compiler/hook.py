"""Has XLA run our pass on the programs that are marked for it."""

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence

import jax
import jaxlib.version
from jax.extend.mlir import ir

from jaxmpi._bootstrap import settings
from jaxmpi._jax import changes
from jaxmpi._jax.compiler import rewrite
from jaxmpi._jax.compiler.hlo import proto
from jaxmpi._jax.compiler.hlo_rewrites import all_to_all, donations
from jaxmpi._jax.private import mlir, passes, releases
from jaxmpi._jax.private.protocols import (
    Client,
    CompileOptions,
    DeviceList,
    HostCallback,
    XlaExecutable,
)

_KEEPS_DONATIONS = releases.REWRITES_WITH_DONATIONS.include(jaxlib.version.__version__)
_REMEDY = "jaxmpi was rewriting this program. If JAXMPI_REWRITE=0 helps, please report the bug."
_TOO_LARGE = "Failed to serialize HLO module"  # What XLA says from 2 GiB.
# The frontend attribute that tells programs apart while several are being compiled.
_SLOT = "jaxmpi_slot"


@dataclasses.dataclass
class _Compilation:
    """What our pass has done to one program."""

    slot: int
    has_run: bool = False
    has_edited: bool = False
    protects_donations: bool = False
    raised: BaseException | None = None


class _Pass:
    """XLA has one list of passes for the whole process, and calls them from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_added = False
        self._by_slot: dict[int, _Compilation] = {}

    @contextlib.contextmanager
    def compiling(self, wanted: bool) -> Iterator[_Compilation]:
        """It is removed only when nothing compiles, or XLA might free it without the GIL."""
        with self._lock:
            if wanted and not self._is_added:
                passes.add_hlo_pass(rewrite.MARK, self._run)
                self._is_added = True
            slot = next(each for each in itertools.count() if each not in self._by_slot)
            compilation = self._by_slot[slot] = _Compilation(slot)
        try:
            yield compilation
        finally:
            with self._lock:
                del self._by_slot[slot]
                if self._is_added and not self._by_slot:
                    passes.remove_hlo_pass(rewrite.MARK)
                    self._is_added = False

    def _run(self, program: bytes) -> bytes | None:
        marks = proto.parse("AttributesOfModule", program)
        if not proto.attribute(marks, rewrite.MARK):
            return None
        compilation = self._by_slot[int(proto.attribute(marks, _SLOT) or 0)]
        try:
            rewritten = rewrite.rewrite(program, keeps_donations=_KEEPS_DONATIONS)
        except BaseException as error:
            compilation.raised = error  # XLA keeps only its text, even of a KeyboardInterrupt.
            raise
        compilation.has_run = True
        compilation.has_edited = rewritten.serialized is not None
        compilation.protects_donations = rewritten.protects_donations
        return rewritten.serialized


_pass = _Pass()


def marked(module: ir.Module, options: rewrite.Options) -> ir.Module:
    """Takes StableHLO, and gives a copy."""
    _install()
    return mlir.with_frontend_attribute(module, rewrite.MARK, rewrite.mark_of(options))


@functools.cache
def _install() -> None:
    changes.COMPILE.wrap_call(
        _compile, "module", "backend", "executable_devices", "options", "host_callbacks"
    )


def _compile(
    original: Callable[..., XlaExecutable],
    module: ir.Module,
    client: Client,
    devices: DeviceList,
    options: CompileOptions,
    callbacks: Sequence[HostCallback],
) -> XlaExecutable:
    if rewrite.MARK in mlir.frontend_attributes(module):
        with _pass.compiling(wanted=True) as compilation:
            # A program that is compiled alone names no slot, which saves a copy of it.
            if compilation.slot:
                module = mlir.with_frontend_attribute(module, _SLOT, str(compilation.slot))
            compile = functools.partial(original, module=module)
            executable = _compile_rewritten(compile, options, compilation)
        if executable and compilation.protects_donations:
            restored = donations.restore(executable.serialize())
            return client.deserialize_executable(restored, devices, options, callbacks)
        if executable:
            return executable
    with _pass.compiling(wanted=False):
        return original()


def _compile_rewritten(
    compile: Callable[[], XlaExecutable], options: CompileOptions, compilation: _Compilation
) -> XlaExecutable | None:
    """Gives None only where all ranks do: one that went on unrewritten would disagree."""
    try:
        return _with_whole_all_to_alls(compile, options, compilation) or compile()
    except jax.errors.JaxRuntimeError as error:
        if _TOO_LARGE in str(error):
            settings.explain("a program is not rewritten: its constants are too large")
            return None
        raised = compilation.raised
        if isinstance(raised, Exception) or compilation.has_edited:
            (raised or error).add_note(_REMEDY)
        if raised:
            raise raised from None
        raise


def _with_whole_all_to_alls(
    compile: Callable[[], XlaExecutable], options: CompileOptions, compilation: _Compilation
) -> XlaExecutable | None:
    """Compiles without cutting the all-to-alls up.

    Gives None unless our pass has checked them all.
    """
    try:
        with passes.without_pass(options, all_to_all.SPLITTING_PASS):
            executable = compile()
    except jax.errors.JaxRuntimeError as error:
        if all_to_all.NOT_IN_BYTES not in str(error):
            raise
        compilation.raised = None
        return None
    return executable if compilation.has_run else None
