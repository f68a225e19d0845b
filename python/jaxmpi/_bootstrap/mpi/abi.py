"""The constants of the three MPI ABIs, for Python and for the native code."""

import ctypes
from typing import NamedTuple

THREAD_LEVELS = ("single", "funneled", "serialized", "multiple")

# MPICH, Open MPI, and the MPI 5 standard. A string names a symbol whose address is the handle.
_CONSTANTS: dict[str, tuple[int, int | str, int]] = {
    "world": (0x44000000, "ompi_mpi_comm_world", 0x101),
    "self": (0x44000001, "ompi_mpi_comm_self", 0x102),
    "byte": (0x4C00010D, "ompi_mpi_byte", 0x247),
    "int32": (0x4C000439, "ompi_mpi_int32_t", 0x250),
    "int64": (0x4C00083A, "ompi_mpi_int64_t", 0x258),
    "float32": (0x4C00040A, "ompi_mpi_float", 0x210),
    "float64": (0x4C00080B, "ompi_mpi_double", 0x214),
    "sum": (0x58000003, "ompi_mpi_op_sum", 0x21),
    "info_null": (0x1C000000, "ompi_mpi_info_null", 0x130),
    "errors_return": (0x54000001, "ompi_mpi_errors_return", 0x143),
    "errors_are_fatal": (0x54000000, "ompi_mpi_errors_are_fatal", 0x141),
    "type_shared": (1, 0, 221),
    "in_place": (-1, 1, 1),
    "status_ignore": (1, 0, 0),
    "any_source": (-2, -1, -1),
    "source_in_status": (2, 0, 0),  # Which int of an MPI_Status is MPI_SOURCE.
    "tag_limit_key": (0x64400001, 0, 501),
    "thread_single": (0, 0, 0),
    "thread_funneled": (1, 1, 1024),
    "thread_serialized": (2, 2, 2048),
    "thread_multiple": (3, 3, 4096),
}


class Abi(NamedTuple):
    column: int
    handle_type: type[ctypes.c_int] | type[ctypes.c_void_p]

    def constants(self, library: ctypes.CDLL) -> dict[str, int]:
        def resolve(value: int | str) -> int:
            if isinstance(value, int):
                return value
            return ctypes.addressof(ctypes.c_char.in_dll(library, value))

        return {name: resolve(row[self.column]) for name, row in _CONSTANTS.items()}


MPICH = Abi(0, ctypes.c_int)
OPEN_MPI = Abi(1, ctypes.c_void_p)
STANDARD = Abi(2, ctypes.c_void_p)


def recognise(library: ctypes.CDLL) -> Abi:
    major, minor = ctypes.c_int(-1), ctypes.c_int(-1)
    if hasattr(library, "MPI_Abi_get_version"):  # A native ABI may have it too, and answer -1.
        library.MPI_Abi_get_version(ctypes.byref(major), ctypes.byref(minor))
    if major.value > 0:
        return STANDARD
    return OPEN_MPI if hasattr(library, "ompi_mpi_comm_self") else MPICH
