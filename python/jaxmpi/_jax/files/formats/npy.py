"""NumPy's .npy files: a header, and then the values."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

from numpy.lib import format as headers

from jaxmpi._jax.files.formats import contiguous
from jaxmpi._jax.files.formats.dataset import Dataset

MARK = b"\x93NUMPY"


@contextlib.contextmanager
def open_dataset(path: Path, name: str | None) -> Iterator[Dataset]:
    _refuse(name)
    with path.open("rb") as file:
        try:
            # Version 3 differs from 2 only in how it spells the names of a record's fields.
            is_first = headers.read_magic(file) == (1, 0)
            read = headers.read_array_header_1_0 if is_first else headers.read_array_header_2_0
            shape, is_fortran, dtype = read(file)
        except ValueError as error:
            raise ValueError(
                f"its header is cut off or damaged ({error}). Write or copy it again."
            ) from error
        if not dtype.hasobject:  # Those are pickled, and are refused by their type.
            contiguous.check_length(file.fileno(), file.tell() + math.prod(shape) * dtype.itemsize)
        strides = contiguous.strides_of(shape[::-1] if is_fortran else shape, dtype)
        reader = contiguous.reader(file.fileno(), file.tell(), strides)
        yield Dataset(shape, dtype, reader, is_transposed=is_fortran)


class NpyWriter(contiguous.ContiguousWriter):
    def create(self, draft: Path) -> int:
        _refuse(self.name)
        dtype = self.shards.dtype
        header = {"descr": dtype.str, "fortran_order": False, "shape": self.shape}
        with draft.open("xb") as file:
            headers.write_array_header_1_0(file, header)
            file.truncate(file.tell() + math.prod(self.shape) * dtype.itemsize)
            return file.tell()


def _refuse(name: str | None) -> None:
    if name is not None:
        raise ValueError("a .npy file holds one array. Leave name= out, or use HDF5 or Zarr.")
