"""What one vendor's MPI needs that the others do not."""

import contextlib
import ctypes
import glob
import math
import os
import re
import shutil
from pathlib import Path

from .. import settings
from ..errors import Error
from ..launchers.launcher import Launcher
from . import signals

# Without these, a fork (a data loader) can corrupt messages on InfiniBand, EFA and Slingshot.
FORK_SAFETY = ("RDMAV_FORK_SAFE", "FI_EFA_FORK_SAFE", "CXI_FORK_SAFE", "CXI_FORK_SAFE_HP")


class Vendor:
    """An MPI that needs nothing special."""

    def __init__(self, path: str, version: str, links_pmix: bool) -> None:
        self._path, self._version, self._links_pmix = path, version, links_pmix

    def protocols(self) -> set[str]:
        """Those by which the library can learn its job from a launcher."""
        return {"pmix"} if self._links_pmix else {"pmi"}

    def starts_under(self, launcher: Launcher) -> bool:
        return bool(self.protocols() & launcher.offers)

    def thread_level(self) -> str:
        """To ask for. Only "multiple" lets the script call MPI while a computation does."""
        return "multiple"

    def check(self, launcher: Launcher | None) -> None:
        """Raises what would make MPI_Init fail, which usually ends the job."""

    def prepare(self, launcher: Launcher | None) -> dict[str, str]:
        """Call right before MPI_Init. Returns variables that are to be set only during it."""
        return {}

    def traps(self) -> list[str]:
        """What a user of this library should know, each with its remedy."""
        if not self._links_pmix:
            return []
        return ["this MPI starts only by PMIx. Use `srun --mpi=pmix`, not --mpi=pmi2 or Hydra."]


class Mpich5(Vendor):
    """It does not look whether /dev/shm has room, and dies of SIGBUS."""

    # For each rank: as it comes, and with the fewest buffers.
    _USUAL_BYTES, _LEAST_BYTES = 5_500_000, 1_500_000

    def _room(self) -> float:
        if not os.path.isdir("/dev/shm"):
            return math.inf
        ranks = settings.text("MPI_LOCALNRANKS")
        return shutil.disk_usage("/dev/shm").free / (int(ranks) if ranks.isdecimal() else 1)

    def check(self, launcher: Launcher | None) -> None:
        if self._room() < self._LEAST_BYTES:
            raise Error(
                "/dev/shm is too full for MPICH, which needs 1.5 MB of it for each rank. Remove "
                "files there, enlarge it (docker run --shm-size), or use Open MPI."
            )

    def prepare(self, launcher: Launcher | None) -> dict[str, str]:
        if self._room() < self._USUAL_BYTES:
            os.environ.setdefault("MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_NUM_CELLS", "4")
            if settings.text("MPI_LOCALRANKID") in ("", "0"):
                settings.say("/dev/shm has little room, so MPICH gets smaller buffers")
        return {}


class _UcxAttributes(ctypes.Structure):
    _fields_ = (("wanted", ctypes.c_uint64), ("most_threads", ctypes.c_int))


class OpenMpi(Vendor):
    _UCX_MULTIPLE = 2

    def protocols(self) -> set[str]:
        return {"pmix"}

    def _component(self, name: str) -> str | None:
        """The file that has it: one of its own, or the library."""
        folder = glob.escape(os.path.dirname(os.path.realpath(self._path)))
        places = (f"{folder}/{each}/mca_{name}.so" for each in ("openmpi", "openmpi3"))
        if found := next((path for place in places for path in glob.glob(place)), None):
            return found
        is_inside = hasattr(ctypes.CDLL(self._path, os.RTLD_LAZY), f"mca_{name}_component")
        return self._path if is_inside else None

    def starts_under(self, launcher: Launcher) -> bool:
        # Version 4 may have been built with a client for that batch system's own PMI.
        name = {"slurm": "pmix_s2", "flux": "pmix_flux"}.get(launcher.name)
        has_client = name and "pmi" in launcher.offers and self._component(name)
        return super().starts_under(launcher) or bool(has_client)

    def thread_level(self) -> str:
        """Asked for more than its UCX can do, it would silently take a slower network."""
        attributes = _UcxAttributes(1, self._UCX_MULTIPLE)
        with contextlib.suppress(OSError, AttributeError), signals.preserved():  # Before UCX 1.11.
            if path := self._component("pml_ucx"):
                _load_globally(self._path)
                ctypes.CDLL(path, os.RTLD_LAZY).ucp_lib_query(ctypes.byref(attributes))
        return "multiple" if attributes.most_threads == self._UCX_MULTIPLE else "serialized"

    def prepare(self, launcher: Launcher | None) -> dict[str, str]:
        _load_globally(self._path)  # Its plugins look for its symbols there.
        return {}

    def traps(self) -> list[str]:
        return [
            "this Open MPI's UCX was built without threads, so jaxmpi asks for "
            "MPI_THREAD_SERIALIZED. Reports then cover one node, ScaLAPACK is not used, and a "
            "script must not call MPI while JAX computes. Build UCX with --enable-mt."
        ] * (self.thread_level() != "multiple")


class Mvapich(Vendor):
    """Versions 2 and 3 grant only MPI_THREAD_SINGLE while they bind ranks to cores."""

    @property
    def _variable(self) -> str:
        return "MV2_ENABLE_AFFINITY" if "MVAPICH2" in self._version else "MVP_ENABLE_AFFINITY"

    def check(self, launcher: Launcher | None) -> None:
        if settings.text(self._variable).lower() in settings.ON:
            raise Error(
                f"with {self._variable} on, MVAPICH lets only one thread call it, but XLA has "
                f"several. Unset it, or set {self._variable}=0."
            )

    def prepare(self, launcher: Launcher | None) -> dict[str, str]:
        return {self._variable: "0"}

    def traps(self) -> list[str]:
        if settings.text(self._variable):
            return super().traps()
        return [
            *super().traps(),
            f"MVAPICH allows threads only with {self._variable}=0, which jaxmpi sets. Set it "
            "yourself if mpi4py starts MPI first, and let the launcher bind the ranks.",
        ]


class Cray(Vendor):
    def protocols(self) -> set[str]:
        return {"cray", "pmi2"}

    def _lacks_gtl(self) -> bool:
        """Its MPI_Init then aborts. GPU sites set the variable for everyone."""
        is_wanted = settings.text("MPICH_GPU_SUPPORT_ENABLED").lower() not in ("", *settings.OFF)
        return is_wanted and b"/libmpi_gtl_" not in Path("/proc/self/maps").read_bytes()

    def prepare(self, launcher: Launcher | None) -> dict[str, str]:
        with contextlib.suppress(OSError):
            _load_globally("libpmi.so.0")
        return {"MPICH_GPU_SUPPORT_ENABLED": "0"} if self._lacks_gtl() else {}

    def traps(self) -> list[str]:
        return [
            "MPICH_GPU_SUPPORT_ENABLED is on, but Cray's GTL library is not loaded, so jaxmpi "
            "starts MPI without GPU support. If your own MPI calls need it, preload "
            "libmpi_gtl_cuda.so or libmpi_gtl_hsa.so."
        ] * self._lacks_gtl()


class Intel(Vendor):
    """Under srun it needs to be told Slurm's PMI library, or each rank is a job of its own."""

    _NO_PMI = (
        "Intel MPI needs Slurm's PMI library under srun, and none was found. Set "
        "I_MPI_PMI_LIBRARY to Slurm's libpmi2.so and use --mpi=pmi2, or use Intel's mpiexec."
    )

    def protocols(self) -> set[str]:
        return {"pmi", "pmix"} if "pmix" in settings.text("I_MPI_PMI_LIBRARY") else {"pmi"}

    def _must_find_pmi(self, launcher: Launcher | None) -> bool:
        under_srun = launcher is not None and launcher.name == "slurm"
        return under_srun and not settings.text("I_MPI_PMI_LIBRARY")

    def check(self, launcher: Launcher | None) -> None:
        if self._must_find_pmi(launcher) and not _slurms_pmi():
            raise Error(self._NO_PMI)

    def prepare(self, launcher: Launcher | None) -> dict[str, str]:
        if settings.text("I_MPI_OFI_LIBRARY_INTERNAL").lower() not in (*settings.OFF, "disable"):
            self._load_libfabric()
        return {"I_MPI_PMI_LIBRARY": str(_slurms_pmi())} if self._must_find_pmi(launcher) else {}

    def _load_libfabric(self) -> None:
        """Does what its vars.sh would: finds the libfabric that came with it, and its providers."""
        folder = os.path.dirname(self._path)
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

    def traps(self) -> list[str]:
        has_slurm = shutil.which("srun") or "SLURM_JOB_ID" in os.environ
        has_pmi = settings.text("I_MPI_PMI_LIBRARY") or _slurms_pmi()
        return [self._NO_PMI] if has_slurm and not has_pmi else []


# By the library's version line.
_MARKS = {
    "Open MPI": OpenMpi,
    "CRAY": Cray,
    "Intel": Intel,
    r"MVAPICH2|MVAPICH\S* Version ?: 3": Mvapich,
    "^MPICH Version: [5-9]": Mpich5,
}


def recognise(path: str, version: str, *, has_open_mpi_abi: bool, links_pmix: bool) -> Vendor:
    kinds = (kind for mark, kind in _MARKS.items() if re.search(mark, version, re.IGNORECASE))
    return (OpenMpi if has_open_mpi_abi else next(kinds, Vendor))(path, version, links_pmix)


def refused_fork_safety() -> list[str]:
    return [name for name in FORK_SAFETY if settings.text(name).lower() in settings.OFF]


def make_forks_safe() -> None:
    """Call before MPI_Init. A user who turns one variable off gets none of the others."""
    if not refused_fork_safety():
        for name in FORK_SAFETY:
            os.environ.setdefault(name, "1")


# MPICH 5 removes such files only in MPI_Finalize, so a job that fails would leave them behind.
LEFTOVERS = ("/dev/shm/mpich_shm_", "/dev/shm/mpich_vci_")


def unlink_shared_memory(pid: int | str = "self") -> None:
    """Call once all ranks of the node have started MPI, or when the job is being ended."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", errors="replace") as maps:
        for path in {line.split()[-1] for line in maps}:
            if path.startswith(LEFTOVERS):
                Path(path).unlink(missing_ok=True)  # Another rank may be faster.


def _load_globally(path: str) -> None:
    ctypes.CDLL(path, os.RTLD_GLOBAL | os.RTLD_LAZY)


def _slurms_pmi() -> str | None:
    if not (srun := shutil.which("srun")):
        return None
    prefix = glob.escape(str(Path(srun).resolve().parents[1]))
    patterns = (f"{prefix}/{folder}/libpmi2.so*" for folder in ("lib64", "lib", "lib*/*"))
    return next((path for pattern in patterns for path in sorted(glob.glob(pattern))), None)
