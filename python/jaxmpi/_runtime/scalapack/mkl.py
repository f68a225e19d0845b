"""MKL comes in parts that do not name each other. A process has one copy of each."""

import contextlib
import ctypes
import os
from pathlib import Path

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi import abi
from jaxmpi._runtime.scalapack import scope

FILE_NAME = "libmkl_scalapack_lp64.so"

# By the values of MKL_THREADING_LAYER: the part, and the OpenMP library that it needs. GNU's comes
# first, as Intel's aborts if it meets LLVM's, and leaves a file in /dev/shm if a rank is killed.
_THREADING_LAYERS = {
    "gnu": ("gnu_thread", "libgomp.so.1"),
    "intel": ("intel_thread", "libiomp5.so"),
    "sequential": ("sequential", None),
    "tbb": ("tbb_thread", None),
}


def is_mkl(path: str) -> bool:
    return os.path.basename(path).startswith(FILE_NAME)


def blacs(path: str, mpi_abi: abi.Abi) -> str:
    """The part that calls MPI."""
    return _part(path, f"blacs_{'openmpi' if mpi_abi is abi.OPEN_MPI else 'intelmpi'}_lp64")


def parts(path: str, mpi_abi: abi.Abi) -> list[str]:
    interface, core = _part(path, "intel_lp64"), _part(path, "core")
    return [path, blacs(path, mpi_abi), interface, core, *_threading_layer(path)]


def load_kernels(path: str, files: list[str]) -> None:
    """MKL loads the kernels for this CPU at its first call, outside our scope.

    In old releases they do not name the parts that they need, so we load them first.
    """
    try:
        ctypes.CDLL(_part(path, "def"))
    except OSError:
        for name in ("def", "mc*", "avx*", "vml_*"):
            for kernels in _files(path, name):
                scope.load([kernels, *files])  # Each by itself, as they define the same names.


def own_symbols(library: ctypes.CDLL) -> dict[str, str]:
    """MKL's functions that we call besides ScaLAPACK's, or in their place."""
    # pcheevd_ may move the matrix to a grid or a block size of its own. It asks for the workspace
    # of that layout with room for a real number, gets a complex one, and so smashes its own stack,
    # whatever the caller passes. The routine behind it takes the same arguments and keeps our grid.
    names = {"pcheevd_": "mkl_pcheevd0_", "MKL_Set_Num_Threads_Local": "MKL_Set_Num_Threads_Local"}
    return {name: symbol for name, symbol in names.items() if hasattr(library, symbol)}


def _files(path: str, name: str) -> list[str]:
    return sorted(map(str, Path(path).parent.glob(f"libmkl_{name}.so*")))


def _part(path: str, name: str) -> str:
    if not (files := _files(path, name)):
        raise Error(f"libmkl_{name}.so is not beside it")
    return files[0]


def _threading_layer(path: str) -> list[str]:
    """All users of MKL get the layer that is loaded first, so it should be one with threads."""
    for name, _ in _THREADING_LAYERS.values():
        if loaded := list(filter(scope.is_loaded, _files(path, name))):
            return loaded[:1]
    chosen = _THREADING_LAYERS.get(settings.text("MKL_THREADING_LAYER").lower())
    for name, openmp in filter(None, (chosen, *_THREADING_LAYERS.values())):
        with contextlib.suppress(Error, OSError):
            layer = _part(path, name)
            return [layer, _load_openmp(path, openmp)] if openmp else [layer]
    raise Error("libmkl_sequential.so is not beside it")


def _load_openmp(path: str, name: str) -> str:
    beside = Path(path).with_name(name)
    file = str(beside) if beside.exists() and not scope.is_loaded(name) else name
    cores = os.sched_getaffinity(0)
    ctypes.CDLL(file)
    os.sched_setaffinity(0, cores)  # Under OMP_PROC_BIND, GNU's binds the thread that loads it.
    return file
