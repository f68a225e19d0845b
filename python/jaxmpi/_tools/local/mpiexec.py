"""Finds the mpiexec that fits an MPI library, and knows how to call it."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi.library import Library

# Debian gives each MPI's launcher a name of its own.
_NAMES = ("mpiexec.mpich", "mpiexec.openmpi", "mpiexec", "mpirun")
_OPEN_MPI_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}


class Mpiexec(NamedTuple):
    path: str
    protocol: str | None  # None if it is neither Hydra nor Open MPI's.

    @classmethod
    def identify(cls, path: str) -> "Mpiexec":
        try:
            answer = subprocess.run([path, "--version"], capture_output=True, timeout=20).stdout
        except (OSError, subprocess.TimeoutExpired):
            answer = b""
        if b"HYDRA" in answer or b"Intel" in answer:
            return cls(path, "pmi")
        return cls(path, "pmix" if b"Open MPI" in answer or b"OpenRTE" in answer else None)

    def command(self, ranks: int) -> list[str]:
        """Naming the host keeps the job here, inside a batch allocation too."""
        if self.protocol == "pmi":
            return [self.path, "-hosts", "localhost", "-n", str(ranks)]
        unbound = ["--oversubscribe", "--bind-to", "none"]
        return [self.path, *unbound, "--host", f"localhost:{ranks}", "-n", str(ranks)]

    def environment(self) -> dict[str, str]:
        path = os.pathsep.join([os.environ.get("PATH", os.defpath), os.path.dirname(self.path)])
        defaults = _OPEN_MPI_VARIABLES if self.protocol == "pmix" else {}
        return {**defaults, **os.environ, "PATH": path}


def fitting(library: Library) -> Mpiexec:
    for path in dict.fromkeys(_candidates(library)):
        if (found := Mpiexec.identify(path)).protocol in library.speaks:
            return found
    raise Error(
        f"found {library}, but no mpiexec of that MPI beside it or on PATH. Install that MPI's "
        "launcher, or `pip install mpich`. If your jobs start by srun, try `srun jaxmpi doctor`."
    )


def _candidates(library: Library) -> Iterator[str]:
    prefixes = Path(library.path).resolve().parents[1:4]
    for folders in (*(str(prefix / "bin") for prefix in prefixes), None):
        yield from filter(None, (shutil.which(name, path=folders) for name in _NAMES))
