"""netCDF's classic formats, which xarray writes if it has only SciPy. They are only read."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxmpi._jax.files import conventions
from jaxmpi._jax.files.formats import contiguous, dataset
from jaxmpi._jax.files.formats.dataset import Dataset

if TYPE_CHECKING:
    from scipy.io import netcdf_variable

MARK = b"CDF"
_VERSIONS = (b"CDF\x01", b"CDF\x02")


@contextlib.contextmanager
def open_dataset(path: Path, name: str | None) -> Iterator[Dataset]:
    dataset.library("scipy", (1, 0), "scipy")
    from scipy.io import netcdf_file

    with path.open("rb", buffering=0) as file:
        if file.read(len(_VERSIONS[0])) not in _VERSIONS:
            raise ValueError("SciPy cannot read CDF-5. Convert it with `nccopy -k netCDF-4`.")
        # After an error, SciPy warns that the traceback still refers to its mapping of the file.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            try:
                header = netcdf_file(path, mmap=True)
            except (IndexError, TypeError, ValueError) as error:
                raise ValueError(
                    f"it is cut off or damaged ({error}). Write or copy it again."
                ) from error
            with header:
                found = _describe(header.variables, name, file.fileno())
        yield found


def _describe(
    variables: dict[str, "netcdf_variable"], name: str | None, descriptor: int
) -> Dataset:
    datasets = {key: each.dimensions == (key,) for key, each in variables.items()}
    if (name := name or dataset.only_one(datasets)) not in datasets:
        raise dataset.not_found(name, datasets)
    variable = variables[name]
    # Reading through the mapping would add the file's pages to the rank's memory. So it only says
    # where the values lie.
    mapped = whole = variable.data
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    read = contiguous.reader(descriptor, mapped.ctypes.data - whole.ctypes.data, mapped.strides)
    attributes = {key: vars(variable)[key] for key in conventions.NAMES if key in vars(variable)}
    return Dataset(mapped.shape, mapped.dtype, read, attributes)
