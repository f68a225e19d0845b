"""What one vendor's MPI needs that the others do not."""

import contextlib
import ctypes
import math
import os
import re
import shutil

from .. import settings
from ..errors import Error
from . import abi

# What MPICH 5 keeps in /dev/shm for each rank: as it comes, and with the fewest buffers.
_MPICH_USUAL_BYTES = 5_500_000
_MPICH_LEAST_BYTES = 1_500_000


def protocols(version: str, its_abi: abi.Abi, links_pmix: bool) -> set[str]:
    """Those by which the library can learn its job from a launcher."""
    if its_abi is abi.OPEN_MPI or "Open MPI" in version:
        return {"pmix"}  # Version 5 has no PMI-2.
    if "CRAY" in version.upper():
        return {"cray"}
    if "Intel" in version and "pmix" in os.environ.get("I_MPI_PMI_LIBRARY", ""):
        return {"pmi", "pmix"}
    return {"pmi", "pmix"} if links_pmix else {"pmi"}


def _room_for_each_rank(version: str) -> float:
    """In /dev/shm. MPICH 5 does not look, and dies of SIGBUS; Open MPI copes by itself."""
    if not re.match(r"MPICH Version: [5-9]", version) or not os.path.isdir("/dev/shm"):
        return math.inf
    ranks = settings.text("MPI_LOCALNRANKS")
    return shutil.disk_usage("/dev/shm").free / (int(ranks) if ranks.isdecimal() else 1)


def check_room(version: str) -> float:
    """Returns the room for each rank."""
    room = _room_for_each_rank(version)
    if room < _MPICH_LEAST_BYTES:
        raise Error(
            "/dev/shm is too full for MPICH, which needs 1.5 MB of it for each rank. Remove files "
            "there, enlarge it (docker run --shm-size), or use Open MPI."
        )
    return room


def prepare(path: str, version: str) -> None:
    """Call before MPI_Init."""
    if check_room(version) < _MPICH_USUAL_BYTES:
        os.environ.setdefault("MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_NUM_CELLS", "4")
        if settings.text("MPI_LOCALRANKID") in ("", "0"):
            settings.say("/dev/shm has little room, so MPICH gets smaller buffers")
    elif "Open MPI" in version:
        _load_globally(path)  # Its plugins look for its symbols there.
    elif "Intel" in version:
        _prepare_intel(os.path.dirname(path))
    elif "CRAY" in version.upper():
        with contextlib.suppress(OSError):
            _load_globally("libpmi.so.0")


def unlink_shared_memory() -> None:
    """Call once all ranks of the node have started MPI.

    MPICH 5 removes these files only in MPI_Finalize, so a job that fails would leave them behind.
    """
    with open("/proc/self/maps", errors="replace") as maps:
        paths = set(re.findall(r"(?m)/dev/shm/mpich_(?:shm|vci)_\w+$", maps.read()))
    for path in paths:
        with contextlib.suppress(OSError):  # Another rank was faster.
            os.unlink(path)


def _load_globally(path: str) -> None:
    ctypes.CDLL(path, os.RTLD_GLOBAL | os.RTLD_LAZY)


def _prepare_intel(folder: str) -> None:
    """Does what its vars.sh would: finds the libfabric that came with it, and its providers."""
    if os.environ.get("I_MPI_OFI_LIBRARY_INTERNAL", "").lower() in ("0", "no", "off", "disable"):
        return
    bundled = ("../opt/mpi/libfabric/lib", "../libfabric/lib", "../../libfabric/lib", ".")
    for place in (os.path.normpath(os.path.join(folder, each)) for each in bundled):
        libfabric = os.path.join(place, "libfabric.so.1")
        if not os.path.exists(libfabric):
            continue
        for providers in (os.path.join(place, "prov"), os.path.join(place, "libfabric")):
            if os.path.isdir(providers):
                os.environ.setdefault("FI_PROVIDER_PATH", providers)
        with contextlib.suppress(OSError):  # MPI_Init then says what is missing.
            _load_globally(libfabric)
        return
