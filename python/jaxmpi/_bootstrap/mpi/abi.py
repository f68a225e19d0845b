"""The constants of the three MPI ABIs. Open MPI's handles are the addresses of these symbols."""

import ctypes
from typing import NamedTuple


class Abi(NamedTuple):
    name: str
    handle_type: type[ctypes.c_int] | type[ctypes.c_void_p]
    world: int | str
    byte: int | str
    info_null: int | str
    errors_return: int | str
    type_shared: int
    thread_levels: tuple[int, int, int, int]


THREAD_LEVELS = ("SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE")

MPICH = Abi(
    name="MPICH",
    handle_type=ctypes.c_int,
    world=0x44000000,
    byte=0x4C00010D,
    info_null=0x1C000000,
    errors_return=0x54000001,
    type_shared=1,
    thread_levels=(0, 1, 2, 3),
)
OPEN_MPI = Abi(
    name="Open MPI",
    handle_type=ctypes.c_void_p,
    world="ompi_mpi_comm_world",
    byte="ompi_mpi_byte",
    info_null="ompi_mpi_info_null",
    errors_return="ompi_mpi_errors_return",
    type_shared=0,
    thread_levels=(0, 1, 2, 3),
)
STANDARD = Abi(
    name="MPI 5 standard",
    handle_type=ctypes.c_void_p,
    world=0x101,
    byte=0x247,
    info_null=0x130,
    errors_return=0x143,
    type_shared=221,
    thread_levels=(0, 1024, 2048, 4096),
)


def recognise(library: ctypes.CDLL) -> Abi:
    major, minor = ctypes.c_int(-1), ctypes.c_int(-1)
    if hasattr(library, "MPI_Abi_get_version"):  # A native ABI may have it too, and answer -1.
        library.MPI_Abi_get_version(ctypes.byref(major), ctypes.byref(minor))
    if major.value > 0:
        return STANDARD
    return OPEN_MPI if hasattr(library, "ompi_mpi_comm_self") else MPICH
