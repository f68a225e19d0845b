"""Decides when jaxlib's MPItrampoline starts, and points it at our provider."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from jaxmpi._bootstrap import launchers, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.private import releases

if TYPE_CHECKING:
    from jaxmpi._bootstrap.group import Group
    from jaxmpi._native import Jaxlib

_END_BYTES = 4096
_heard: dict[str, Any] = {}  # From rank 0.


def jaxlib_path() -> str:
    return os.path.join(sys.modules["jaxlib"].__path__[0], "libjax_common.so")


@functools.cache
def watch_log() -> None:
    """xla_overlay/attach/heartbeat.h says why. A jaxlib that is laid out otherwise goes without."""
    from jaxmpi import _native

    with contextlib.suppress(Error):
        _native.watch_log_of(jaxlib_path())


@functools.cache
def _verify() -> "Jaxlib | str":
    """The jaxlib, or why it is unknown."""
    from jaxmpi import _native

    if not releases.KNOWN_SYMBOLS.include(sys.modules["jaxlib"].__version__):
        return f"it is newer than {releases.KNOWN_SYMBOLS.last}"
    if releases.is_prerelease(sys.modules["jaxlib"].__version__):
        return "it is no release"
    try:
        if "symbols" in _heard:
            return _native.Jaxlib(jaxlib_path(), list(map(tuple, _heard["symbols"])))
        return _heard.get("objection") or _native.Jaxlib(jaxlib_path())
    except Error as error:
        return str(error)


def share_symbols(world: "Group") -> None:
    """Only rank 0 reads the large symbol table, for all ranks that have the same file."""
    message: dict[str, Any] = {"file": _fingerprint()}
    if world.rank == 0:
        found = _verify()
        message |= {"objection": found} if isinstance(found, str) else {"symbols": found.symbols()}
    heard = world.broadcast_json(message, 0)
    if message["file"] and heard["file"] == message["file"]:
        _heard.update(heard)


def _fingerprint() -> str | None:
    """The file's two ends hold its build id, and the place and size of each of its sections."""
    import hashlib

    try:
        with open(jaxlib_path(), "rb") as file:
            start = file.read(_END_BYTES)
            file.seek(-_END_BYTES, os.SEEK_END)
            return hashlib.sha256(start + file.read()).hexdigest()
    except OSError:
        return None


@functools.cache
def _must_start_early() -> bool:
    """A late start needs two of jaxlib's symbols. Only a likely MPI job pays for finding out."""
    if settings.collectives_variable() == "mpi":
        return why_unknown() is not None
    if not launchers.detect():
        return False
    from jaxmpi import _native

    return not _native.has_local_symbols(jaxlib_path())


def naming_provider() -> AbstractContextManager[None]:
    """The provider loads no MPI itself, so the user's choice of library still counts later."""
    from jaxmpi import _native

    return settings.temporarily(
        MPITRAMPOLINE_LIB=_native.__file__,
        MPITRAMPOLINE_DLOPEN_MODE="dlopen",  # dlmopen would load a second copy, without the job.
        MPITRAMPOLINE_PRELOAD="",
        MPITRAMPOLINE_DELAY_INIT="",
    )


def while_jaxlib_loads() -> AbstractContextManager[None]:
    if _must_start_early():
        return naming_provider()
    return settings.temporarily(MPITRAMPOLINE_DELAY_INIT="1")


def why_unknown() -> str | None:
    jaxlib = _verify()
    return jaxlib if isinstance(jaxlib, str) else None


def attach() -> str | None:
    """Attaches to jaxlib, or returns why it was left untouched."""
    return _change(lambda jaxlib: jaxlib.attach())


def wrap_pools() -> str | None:
    """The same for XLA's thread pools."""
    return _change(lambda jaxlib: jaxlib.wrap_pools())


def _change(change: Callable[["Jaxlib"], None]) -> str | None:
    jaxlib = _verify()
    if isinstance(jaxlib, str):
        return jaxlib
    try:
        change(jaxlib)
    except Error as error:
        return str(error)
    return None


def start() -> None:
    from jaxmpi import _native

    if _native.provider_loaded():
        return
    jaxlib = _verify()
    with naming_provider():
        if not isinstance(jaxlib, str):
            return jaxlib.start_trampoline()
        try:
            _native.start_trampoline_of(jaxlib_path())
        except Error as error:
            raise Error(
                f"MPI was chosen too late for {jaxlib_path()}, as {error}. Set "
                "JAX_CPU_COLLECTIVES_IMPLEMENTATION=mpi before Python starts, or install an "
                "official jaxlib."
            ) from None
