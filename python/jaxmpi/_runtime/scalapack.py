"""Finds and loads a ScaLAPACK that fits the running MPI."""

import ctypes
import glob
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi import abi, search, signals
from jaxmpi._bootstrap.mpi.library import Library, file_of

INSTALL_REMEDY = "Load your site's ScaLAPACK or MKL module, or `pip install 'jaxmpi[linalg]'`."

_ROUTINES = [f"p{type}{name}_" for type in "sdcz" for name in ("potrf", "getrf", "trsm")]
_NEEDED = (*_ROUTINES, "pssyevd_", "pdsyevd_", "pcheevd_", "pzheevd_")
_NEEDED += ("Csys2blacs_handle", "Cblacs_gridinit", "numroc_")
_MKL = "libmkl_scalapack_lp64.so"
_FILE_NAMES = ("libsci_*_mpi.so*", "libscalapack.so*", "libscalapack-*.so*", f"{_MKL}*")
_MODULE_VARIABLES = (
    "CRAY_PE_LIBSCI_PREFIX_DIR",
    "CRAY_LIBSCI_PREFIX_DIR",
    "SCALAPACK_DIR",
    "SCALAPACK_ROOT",
    "EBROOTSCALAPACK",
    "MKLROOT",
)
_ABIS = {abi.MPICH: "MPICH", abi.OPEN_MPI: "Open MPI", abi.STANDARD: "the standard ABI"}


class Scalapack(NamedTuple):
    path: str
    origin: str
    functions: dict[str, int]

    def __str__(self) -> str:
        return f"{self.path}, {self.origin}"


class NotFound(Error):
    """Programs then run without one."""


def find(mpi: Library) -> Scalapack:
    if named := settings.text("JAXMPI_SCALAPACK"):
        if named.lower() in settings.OFF:
            raise NotFound("JAXMPI_SCALAPACK turns ScaLAPACK off. Unset it.")
        try:
            return _load(os.path.expanduser(named), "named by JAXMPI_SCALAPACK", mpi)
        except Error as error:
            raise Error(
                f"JAXMPI_SCALAPACK={named} cannot be used: {error}. Set it to a file such as "
                f"libscalapack.so or {_MKL}.2, to off, or unset it to have one found."
            ) from None
    refused: dict[str, str] = {}
    for path, origin in _candidates(mpi):
        try:
            if os.path.realpath(path) not in refused:
                return _load(path, f"found {origin}", mpi, must_be_tuned=True)
        except Error as error:
            refused[os.path.realpath(path)] = f" {path}: {error}."
    raise NotFound(f"no ScaLAPACK was found.{''.join(refused.values())} {INSTALL_REMEDY}")


def _candidates(mpi: Library) -> Iterator[tuple[str, str]]:
    def under(prefix: str, origin: str) -> Iterator[tuple[str, str]]:
        folders = (*search.FOLDERS, "lib/intel64")
        return ((os.path.join(prefix, folder), origin) for folder in folders if prefix)

    places = itertools.chain(
        under(sys.prefix * (sys.prefix != "/usr"), "in Python's environment"),
        under(settings.text("CONDA_PREFIX"), "in the conda environment"),
        *(under(settings.text(name), f"through {name}") for name in _MODULE_VARIABLES),
        ((f, "through LD_LIBRARY_PATH") for f in settings.text("LD_LIBRARY_PATH").split(":") if f),
        [(os.path.dirname(mpi.path), "beside the MPI library")],
        under("/usr", "on the system"),
    )
    for (folder, origin), name in itertools.product(places, _FILE_NAMES):
        paths = glob.glob(os.path.join(glob.escape(folder), name))
        yield from ((path, origin) for path in sorted(paths))


def _load(path: str, origin: str, mpi: Library, must_be_tuned: bool = False) -> Scalapack:
    if not os.path.isfile(path):
        raise Error("it is a folder" if os.path.isdir(path) else "there is no such file")
    is_mkl = os.path.basename(path).startswith(_MKL)
    parts = _parts_of_mkl(path, mpi) if is_mkl else [os.path.abspath(path)]
    try:
        # Before it is loaded, as it would bring the other MPI into the process.
        if (built_for := _abi_of(parts[-2 if is_mkl else 0])) is not mpi.abi:
            raise Error(f"it is built for {_ABIS[built_for]}, but the job runs on {mpi}")
        with signals.preserved():
            ctypes.CDLL(mpi.path, os.RTLD_GLOBAL)  # Its calls must go to this MPI, not to a twin.
            mode = os.RTLD_LAZY | (os.RTLD_GLOBAL if is_mkl else os.RTLD_LOCAL)
            loaded = [ctypes.CDLL(each, mode) for each in parts]
    except OSError as error:
        raise Error(f"it cannot be loaded ({error})") from None
    found = {
        name: getattr(each, name) for name in _NEEDED for each in loaded if hasattr(each, name)
    }
    if lacks := [name for name in _NEEDED if name not in found]:
        raise Error(f"it is no ScaLAPACK (it lacks {lacks[0]})")
    # With 32 bits it sees 6 rows, of which the first of two processes has 3.
    if found["numroc_"](*(ctypes.byref(ctypes.c_int64(n)) for n in (2**32 + 6, 1, 0, 0, 2))) != 3:
        raise Error("it has 64-bit integers")
    if must_be_tuned and not is_mkl and _has_reference_blas(loaded[0]):
        raise Error("its BLAS is the slow reference one (install OpenBLAS)")
    addresses = {n: ctypes.cast(each, ctypes.c_void_p).value or 0 for n, each in found.items()}
    return Scalapack(path, origin, addresses)


def _abi_of(path: str) -> abi.Abi:
    content = Path(path).read_bytes()
    if b"libmpi_abi.so" in content:
        return abi.STANDARD
    return abi.OPEN_MPI if b"ompi_mpi_comm_world" in content else abi.MPICH


def _parts_of_mkl(path: str, mpi: Library) -> list[str]:
    """They do not name each other. The last but one calls MPI."""
    blacs = "openmpi" if mpi.abi is abi.OPEN_MPI else "intelmpi"
    parts = []
    for name in ("core", "sequential", "intel_lp64", f"blacs_{blacs}_lp64", "scalapack_lp64"):
        if not (files := sorted(Path(path).absolute().parent.glob(f"libmkl_{name}.so*"))):
            raise Error(f"libmkl_{name}.so is not beside it")
        parts.append(str(files[0]))
    return parts


def _has_reference_blas(library: ctypes.CDLL) -> bool:
    """As Debian installs with it. Two ranks with that are slower than one without ScaLAPACK."""
    return hasattr(library, "dgemm_") and "/blas/libblas.so" in os.path.realpath(
        file_of(library, "dgemm_")
    )
