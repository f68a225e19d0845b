"""Loads one ScaLAPACK, or says why it cannot be used."""

import ctypes
import os
import re
from pathlib import Path

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi import abi, signals
from jaxmpi._bootstrap.mpi.library import Library, address_of, file_of
from jaxmpi._runtime.scalapack import mkl, scope

_ROUTINES = [f"{type}{name}" for type in "sdcz" for name in ("potrf", "getrf", "trsm")]
_ROUTINES += [f"{type}{name}" for type in "sdcz" for name in ("geqrf", "gebrd")]
_ROUTINES += [
    f"{type}{name}" for type in ("sor", "dor", "cun", "zun") for name in ("gqr", "mqr", "mbr")
]
_ROUTINES += ["ssyevd", "dsyevd", "cheevd", "zheevd"]
_BLACS = ["Csys2blacs_handle", "Cblacs_gridinit", "Cblacs_gridinfo", "Cblacs_freebuff"]
_BLACS += ["Cdgsum2d", "Cigebs2d", "Cigebr2d", "Cigesd2d", "Cigerv2d"]
_SERIAL = ["dlasdq_", "dlasd6_", "sgemm_", "dgemm_"]  # Of the LAPACK and BLAS that it is linked to.
NEEDED = (*(f"p{name}_" for name in _ROUTINES), *_BLACS, *_SERIAL, "numroc_")
_ABIS = {abi.MPICH: "MPICH", abi.OPEN_MPI: "Open MPI", abi.STANDARD: "the standard ABI"}


def load(path: str, mpi: Library, must_be_tuned: bool = False) -> dict[str, int]:
    """Gives the addresses that xla_overlay/linalg calls, or raises Error with a clause."""
    if not os.path.isfile(path):
        raise Error("it is a folder" if os.path.isdir(path) else "there is no such file")
    path, is_mkl = os.path.abspath(path), mkl.is_mkl(path)
    try:
        # Before it is loaded, as it would bring the other MPI into the process.
        if (built_for := _abi_of(mkl.blacs(path, mpi.abi) if is_mkl else path)) is not mpi.abi:
            raise Error(f"it is built for {_ABIS[built_for]}, but the job runs on {mpi}")
        with signals.preserved():
            parts = mkl.parts(path, mpi.abi) if is_mkl else [path, *_blas_of_libsci(path)]
            files = [scope.PROGRAM, *parts, *_mpi_and_preloaded(mpi)]
            library = scope.load(files)
            if is_mkl:
                mkl.load_kernels(path, files)
    except OSError as error:
        raise Error(_why_not_loaded(error)) from None
    if lacks := [name for name in NEEDED if not hasattr(library, name)]:
        raise Error(f"it is no ScaLAPACK (it lacks {lacks[0]})")
    # With 32 bits it sees 6 rows, of which the first of two processes has 3.
    if library.numroc_(*(ctypes.byref(ctypes.c_int64(n)) for n in (2**32 + 6, 1, 0, 0, 2))) != 3:
        raise Error("it has 64-bit integers")
    if must_be_tuned and _has_reference_blas(library):
        raise Error("its BLAS is the slow reference one (install OpenBLAS)")
    if mpi.abi is not abi.OPEN_MPI:
        _avoid_receives_from_any_source(library, mpi)
    symbols = {name: name for name in NEEDED} | (mkl.own_symbols(library) if is_mkl else {})
    return {name: address_of(library, symbol) or 0 for name, symbol in symbols.items()}


def _avoid_receives_from_any_source(library: ctypes.CDLL, mpi: Library) -> None:
    """xla_overlay/linalg/any_source.h says why."""
    _native.name_sources_in(
        file_of(library, "Cblacs_gridinit"),
        address_of(library, "MPI_Recv") or 0,
        address_of(library, "MPI_Probe") or 0,
        mpi.constants["any_source"],
        mpi.constants["source_in_status"],
    )


def _why_not_loaded(error: OSError) -> str:
    if symbol := re.search(r"undefined symbol: (\w+)", str(error)):
        return (
            f"it calls {symbol[1]}, but is linked to no library that has it (name its BLAS and "
            "LAPACK in LD_PRELOAD)"
        )
    return f"it cannot be loaded ({error})"


def _abi_of(path: str) -> abi.Abi:
    content = Path(path).read_bytes()
    if b"libmpi_abi.so" in content:
        return abi.STANDARD
    return abi.OPEN_MPI if b"ompi_mpi_comm_world" in content else abi.MPICH


def _blas_of_libsci(path: str) -> list[str]:
    """Cray's libsci_gnu_mpi.so may leave it to the linker to add libsci_gnu.so."""
    file = Path(path)
    serial = file.with_name(file.name.replace("_mpi", ""))
    return [str(serial)] if file.match("libsci_*_mpi*") and serial.exists() else []


def _mpi_and_preloaded(mpi: Library) -> list[str]:
    """Its calls must go to this MPI, not to a twin. An allocator or profiler still gets its own."""
    names = re.findall(r"[^\s:]+", settings.text("LD_PRELOAD"))
    preloaded = list(filter(scope.is_loaded, names))
    return [*preloaded, mpi.path] if mpi.has_admitted_tools else [mpi.path, *preloaded]


def _has_reference_blas(library: ctypes.CDLL) -> bool:
    """As Debian installs with it. Two ranks with that are slower than one without ScaLAPACK."""
    return hasattr(library, "dgemm_") and "/blas/libblas.so" in os.path.realpath(
        file_of(library, "dgemm_")
    )
