"""Decides when jaxlib's MPItrampoline starts, and points it at our provider."""

import functools
import os
import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from jaxmpi._bootstrap import launchers, settings
from jaxmpi._bootstrap.errors import Error

if TYPE_CHECKING:
    from jaxmpi._native import Jaxlib


def jaxlib_path() -> str:
    return os.path.join(sys.modules["jaxlib"].__path__[0], "libjax_common.so")


@functools.cache
def _verify() -> "Jaxlib | str":
    """The jaxlib, or why it is unknown."""
    from jaxmpi import _native

    try:
        return _native.Jaxlib(jaxlib_path())
    except Error as error:
        return str(error)


@functools.cache
def _must_start_early() -> bool:
    """An unknown jaxlib cannot be started late. Only a likely MPI job pays for finding out."""
    likely = launchers.detect() or settings.collectives_variable() == "mpi"
    return bool(likely) and why_unknown() is not None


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


@functools.cache
def attach() -> str | None:
    """Attaches to jaxlib, or returns why it was left untouched."""
    jaxlib = _verify()
    if isinstance(jaxlib, str):
        return jaxlib
    try:
        jaxlib.attach()
    except Error as error:
        return str(error)
    return None


def start() -> None:
    from jaxmpi import _native

    if _native.provider_loaded():
        return
    jaxlib = _verify()
    if isinstance(jaxlib, str):
        raise Error(
            f"MPI was chosen too late for {jaxlib_path()}, as {jaxlib}. Set "
            "JAX_CPU_COLLECTIVES_IMPLEMENTATION=mpi before Python starts, or install an "
            "official jaxlib."
        )
    with naming_provider():
        jaxlib.start_trampoline()
