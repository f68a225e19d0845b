"""HDF5 files, and so netCDF-4, through an h5py that has no MPI.

Only one process at a time can write with that. So the leader makes a contiguous dataset, for which
HDF5 sets aside one stretch of the file, and all processes write their values straight there.
"""

import contextlib
import functools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from jaxmpi._jax.files import boxes, conventions
from jaxmpi._jax.files.boxes import Array, Box
from jaxmpi._jax.files.formats import contiguous, dataset, hdf5_attributes, netcdf4
from jaxmpi._jax.files.formats.dataset import Dataset

if TYPE_CHECKING:
    import h5py

ENDINGS = (".h5", ".hdf5", ".hdf", ".he5", *netcdf4.ENDINGS)
MARK = b"\x89HDF\r\n\x1a\n"
_DEFAULT_NAME = "data"


def has_mark(head: bytes) -> bool:
    """A block of the user's own, such as MATLAB's, may come first."""
    return any(head.startswith(MARK, at) for at in (0, 512, 1024, 2048))


def _h5py() -> ModuleType:
    return dataset.library("h5py", (3, 0), "jaxmpi[hdf5]")


def _open(path: Path) -> "h5py.File":
    try:
        file = _h5py().File(path, "r")
    except BlockingIOError as error:
        raise OSError("another program is writing it. Close it there first.") from error
    except OSError as error:
        if error.errno:
            raise
        raise OSError(
            f"HDF5 cannot open it ({error}). If it is cut off or damaged, write or copy it again."
        ) from error
    if file.mode != "r":
        file.close()
        raise OSError("this process has it open for writing. Close it first.")
    return file


def _datasets(file: "h5py.File") -> dict[str, bool]:
    found = {}

    def visit(name: str, node: "h5py.Dataset") -> None:
        if _has_values(node):
            found[netcdf4.shown_name(name)] = bool(node.is_scale)

    file.visititems(visit)
    return found


def _has_values(node: "h5py.Dataset") -> bool:
    return isinstance(node, _h5py().Dataset) and not netcdf4.is_bare_dimension(node)


@contextlib.contextmanager
def open_dataset(path: Path, name: str | None) -> Iterator[Dataset]:
    with _open(path) as file, contextlib.ExitStack() as stack:
        name = name or dataset.only_one(_datasets(file))
        if not _has_values(node := file.get(netcdf4.stored_name(file, name))):
            raise dataset.not_found(name, _datasets(file))
        stack.callback(node.id.close)  # Behind a link, it keeps another file open and locked.
        if node.shape is None:
            raise ValueError(f"{name!r} has no shape and no values. Pick another dataset.")
        attributes = {key: node.attrs[key] for key in conventions.NAMES if key in node.attrs}
        read: Callable[[Box, Array], None] = functools.partial(_read, node)
        if _is_plain(node, file):  # For columns, HDF5 itself would read the other ranks' too.
            strides = contiguous.strides_of(node.shape, node.dtype)
            read = contiguous.reader(file.id.get_vfd_handle(), node.id.get_offset(), strides)
        yield Dataset(netcdf4.shape_of(node), node.dtype, read, attributes, node.chunks)


def _is_plain(node: "h5py.Dataset", file: "h5py.File") -> bool:
    """Whether its values lie in this file as they would in memory."""
    h5py, properties = _h5py(), node.id.get_create_plist()
    return bool(
        file.driver == "sec2"
        and node.file == file
        and properties.get_layout() == h5py.h5d.CONTIGUOUS
        and not properties.get_external_count()
        and node.id.get_storage_size() == node.nbytes > 0
        and node.id.get_type() == h5py.h5t.py_create(node.dtype)
    )


def _read(node: "h5py.Dataset", box: Box, values: Array) -> None:
    if (stored := boxes.intersection(box, boxes.covering(node.shape))) != box:
        values[...] = node.fillvalue  # These are records that netCDF has not written yet.
    try:
        if stored == box:
            node.read_direct(values, boxes.index_of(box))
        elif boxes.size_of(stored):
            boxes.view(values, box, stored)[...] = node[boxes.index_of(stored)]
    except OSError as error:
        raise OSError(
            f"a chunk is damaged, or HDF5 lacks its compression ({error}). For Blosc, Zstandard "
            "and the like, import hdf5plugin first."
        ) from error


class Hdf5Writer(contiguous.ContiguousWriter):
    """It changes a copy, as a file that is changed in place may not open again after a kill."""

    _copied: tuple[int, int] | None = None

    def create(self, draft: Path) -> int:
        h5py = _h5py()
        self._copied = self._version()
        if has_old := self.target.exists() and self.target.stat().st_size > 0:
            if not h5py.is_hdf5(self.target):
                raise ValueError("it is not an HDF5 or netCDF-4 file. Choose another path.")
            with _open(self.target) as old:  # That takes HDF5's lock, so nobody writes meanwhile.
                _check_place(old, self.name or _default_name(old))
                shutil.copyfile(self.target, draft)
        is_netcdf = self.path.suffix.lower() in netcdf4.ENDINGS
        # netCDF can change only a file that keeps its datasets in order.
        options = {} if has_old else {"track_order": is_netcdf}
        with h5py.File(draft, "r+" if has_old else "x", **options) as file:
            return self._add_dataset(file, is_netcdf=is_netcdf or netcdf4.has_written(file))

    def _add_dataset(self, file: "h5py.File", *, is_netcdf: bool) -> int:
        if is_netcdf and self.shards.dtype == np.float16:
            raise TypeError(
                "netCDF has no float16. Save array.astype('float32'), which loses nothing."
            )
        name, kept = netcdf4.stored_name(file, self.name or _DEFAULT_NAME), hdf5_attributes.Kept()
        if name in file:
            kept = hdf5_attributes.remove(file, name, self.shape)
        node = _create_contiguous(file, name, self.shape, self.shards.dtype)
        hdf5_attributes.restore(node, kept)
        if is_netcdf and not (kept.scales or node.is_scale):
            netcdf4.name_dimensions(node)
        return int(node.id.get_offset()) if node.size else 0

    def _version(self) -> tuple[int, int] | None:
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(self.target)
            return status.st_ino, status.st_mtime_ns
        return None

    def commit(self, draft: Path) -> None:
        if self._version() != self._copied:
            raise OSError("another program has changed it meanwhile. Save it again.")
        super().commit(draft)


def _create_contiguous(
    file: "h5py.File", name: str, shape: tuple[int, ...], dtype: np.dtype
) -> "h5py.Dataset":
    """HDF5 sets its space aside at once, and writes nothing there."""
    h5py = _h5py()
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    # Keeping attributes in order also lets them be larger than 64 KiB, as netCDF's may be.
    node = file.create_dataset(name, shape, dtype, dcpl=properties, track_order=True)
    if not shape:  # For a single number, h5py drops the properties.
        node[()] = np.zeros((), dtype)
    return node


def _default_name(file: "h5py.File") -> str:
    if (datasets := _datasets(file)) and _DEFAULT_NAME not in datasets:
        raise ValueError(
            f"it holds {dataset.listed(datasets)}. Pass name= to replace one or add one."
        )
    return _DEFAULT_NAME


def _check_place(file: "h5py.File", name: str) -> None:
    h5py, parts = _h5py(), name.split("/")
    for above in ("/".join(parts[:count]) for count in range(1, len(parts))):
        if above in file and not isinstance(file.get(above), h5py.Group):
            raise ValueError(
                f"{above!r} is no group, so it cannot hold {name!r}. Pass another name."
            )
        if above in file and file[above].file != file:
            raise ValueError(
                f"{above!r} is a link to {file[above].file.filename}. Save to that file."
            )
    if (node := file.get(name)) is not None and not isinstance(node, h5py.Dataset):
        raise ValueError(f"{name!r} is a group, which would be lost. Pass another name.")
