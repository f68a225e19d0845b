"""Finds the MPI library that belongs to a launcher."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator

from .. import settings
from ..errors import Error
from ..launchers.launcher import Launcher
from .library import Library

# Never plain libmpi.so: where several MPIs are installed it may be any of them.
_CRAY_COMPILERS = ("gnu", "cray", "nvidia", "intel", "amd", "aocc")
_FILE_NAMES = {
    "cray": tuple(f"libmpi_{name}{end}.so.12" for name in _CRAY_COMPILERS for end in ("", "_*")),
    "pmi": ("libmpi.so.12", "libmpich.so.12", "libmpi.so.0"),  # The last is MVAPICH 4's.
    "pmix": ("libmpi.so.40", "libmpi_ibm.so.3"),
    "any": ("libmpi_abi.so.1",),
}
_ENDINGS = "|".join((*_CRAY_COMPILERS, "abi", "ibm"))
_LOADED = re.compile(rf"/.*/libmpi(ch|_({_ENDINGS})[_0-9]*)?\.so[.0-9]*$")
FOLDERS = ("lib", "lib64", "lib/release", f"lib/{os.uname().machine}-linux-gnu")
_MODULE_VARIABLES = (
    "CRAY_MPICH_DIR",
    "I_MPI_ROOT",
    "MPICH_DIR",
    "MPI_HOME",
    "MPI_ROOT",
    "MPI_DIR",
    "OPAL_PREFIX",
    "EBROOTOPENMPI",
    "EBROOTMPICH",
)
INSTALL_REMEDY = (
    "Load your site's MPI module, set JAXMPI_LIBRARY to its libmpi.so, or `pip install mpich`."
)


def find(launcher: Launcher | None, *, must_speak: bool = False) -> Library:
    """A launcher that is no MPI's own may start libraries in ways unknown here.

    So under one, a library that seems to speak none of its protocols is the last resort, unless
    `must_speak`.
    """
    must_speak = must_speak or bool(launcher and launcher.protocol)
    if library := _predetermined():
        if launcher and must_speak and (why := _misfit(library, launcher)):
            raise Error(
                f"cannot use {library}, {library.origin}: {why}. Start the job with that MPI's "
                f"own mpiexec, or use the library that belongs to {launcher.title}. "
                f"{launcher.remedy}".strip()
            )
        return library

    refused: dict[str, str] = {}
    last_resort = None
    for path, origin in _candidates(launcher):
        if path in refused:
            continue
        try:
            library = Library(path, f"found {origin}")
        except Error as error:
            refused[path] = str(error)
            continue
        if launcher is None or not (why := _misfit(library, launcher)):
            return library
        refused[path] = f"it is {library}, and {why}"
        last_resort = last_resort or library
    if last_resort and not must_speak:
        return last_resort
    purpose = f" for {launcher.title}" if launcher else ""
    tried = "".join(f"\n  {path}: {why};" for path, why in refused.items())
    remedy = f"{launcher.remedy if launcher and last_resort else ''} {INSTALL_REMEDY}".strip()
    raise Error(f"found no MPI library{purpose}. Tried:{tried}\n{remedy}")


def check_unchanged(library: Library) -> None:
    """A script may name a library after MPI has started on another."""
    named = settings.library()
    if named and named[1] != library.named_as:
        _predetermined()


def _misfit(library: Library, launcher: Launcher) -> str | None:
    if library.vendor.starts_under(launcher):
        return None
    offers = " or ".join(sorted(launcher.offers)).upper() or "neither PMI nor PMIX"
    speaks = " or ".join(sorted(library.speaks)).upper()
    return f"it starts by {speaks}, but {launcher.title} offers {offers}"


def _predetermined() -> Library | None:
    """The one that the user named, or that is running already."""
    running = in_process()
    named = settings.library()
    if named is None:
        return running
    variable, path = named
    try:
        library = Library(path, f"named by {variable}")
    except Error as error:
        raise Error(
            f"{variable}={path} cannot be used: {error}. Set it to an MPI library such as "
            "libmpi.so.12 or libmpi.so.40, or unset it to have one found."
        ) from None
    if running and not os.path.samefile(running.path, library.path):
        raise Error(
            f"{variable} names {library}, but this process already runs on {running}. Set it "
            "before jax.distributed.initialize(), and build mpi4py on the same library."
        )
    return library


def in_process() -> Library | None:
    """The library that has been started in this process, by whatever code."""
    with open("/proc/self/maps", errors="replace") as maps:
        paths = {found.group() for line in maps if (found := _LOADED.search(line.rstrip()))}
    for path in sorted(paths):
        try:
            library = Library(path, "already started in this process")
        except Error:
            continue
        if library.initialized():
            return library
    return None


def _candidates(launcher: Launcher | None) -> Iterator[tuple[str, str]]:
    offers = launcher.offers if launcher else set()
    families = sorted(_FILE_NAMES, key=lambda family: family not in offers)
    likely = set(offers)
    if launcher and not launcher.protocol:  # Cray's speaks PMI-2 too, and an MPICH may speak PMIx.
        likely |= {other for one, other in (("pmi2", "cray"), ("pmix", "pmi")) if one in offers}
    fitting = [family for family in families if family in likely] or families
    # The other families come last, and mostly so that a failure can name them.
    for group in (fitting, [family for family in families if family not in fitting]):
        names = [name for family in group for name in _FILE_NAMES[family]]
        for folder, origin in _places(launcher):
            for name in names:
                for path in sorted(glob.glob(os.path.join(glob.escape(folder), name))):
                    yield path, origin
        yield from ((name, "on the system's library path") for name in names if "*" not in name)


def _places(launcher: Launcher | None) -> Iterator[tuple[str, str]]:
    def under(prefix: str | None, origin: str) -> Iterator[tuple[str, str]]:
        return ((os.path.join(prefix, folder), origin) for folder in FOLDERS if prefix)

    if launcher:
        yield from under(launcher.installation(), f"beside {launcher.title}")
    if sys.prefix != "/usr":  # The system's MPI comes after a module's.
        yield from under(sys.prefix, "in Python's environment")
    yield from under(settings.text("CONDA_PREFIX"), "in the conda environment")
    for variable in _MODULE_VARIABLES:
        yield from under(settings.text(variable), f"through {variable}")
    for variable in ("MPI_LIB", "LD_LIBRARY_PATH", "CRAY_LD_LIBRARY_PATH"):
        yield from ((f, f"through {variable}") for f in settings.text(variable).split(":") if f)
    if mpiexec := shutil.which("mpiexec"):
        prefix = os.path.dirname(os.path.dirname(os.path.realpath(mpiexec)))
        yield from under(prefix, "beside the mpiexec on PATH")
