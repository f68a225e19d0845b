"""Looks for a ScaLAPACK, and takes the first that can be used."""

import glob
import itertools
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi import search
from jaxmpi._bootstrap.mpi.library import Library
from jaxmpi._runtime.scalapack import library, mkl

INSTALL_REMEDY = "Load your site's ScaLAPACK or MKL module, or `pip install 'jaxmpi[linalg]'`."

_FILE_NAMES = ("libsci_*_mpi.so*", "libscalapack.so*", "libscalapack-*.so*", f"{mkl.FILE_NAME}*")
_MODULE_VARIABLES = (
    "CRAY_PE_LIBSCI_PREFIX_DIR",
    "CRAY_LIBSCI_PREFIX_DIR",
    "SCALAPACK_DIR",
    "SCALAPACK_ROOT",
    "EBROOTSCALAPACK",
    "MKLROOT",
)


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
            path = os.path.expanduser(named)
            return Scalapack(path, "named by JAXMPI_SCALAPACK", library.load(path, mpi))
        except Error as error:
            raise Error(
                f"JAXMPI_SCALAPACK={named} cannot be used: {error}. Set it to a file such as "
                f"libscalapack.so or {mkl.FILE_NAME}.2, to off, or unset it to have one found."
            ) from None
    refused: dict[str, str] = {}
    for path, origin in _candidates(mpi):
        try:
            if os.path.realpath(path) not in refused:
                return Scalapack(
                    path, f"found {origin}", library.load(path, mpi, must_be_tuned=True)
                )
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
