"""HDF5 files, and so netCDF-4, through an h5py that has no MPI.

Only one process at a time can write with that. So the leader makes a contiguous dataset, for which
HDF5 sets aside one stretch of the file, and all processes write their values straight there.
"""

import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxmpi._jax.files import boxes, conventions
from jaxmpi._jax.files.boxes import Array, Box
from jaxmpi._jax.files.formats import contiguous, dataset
from jaxmpi._jax.files.formats.dataset import Dataset

ENDINGS = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4")
MARK = b"\x89HDF\r\n\x1a\n"
_DEFAULT_NAME = "data"
# How netCDF marks a dataset that only stands for a dimension, and has no values.
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
# HDF5 keeps these itself, when datasets are attached to the scales of their dimensions.
_LINKS_TO_SCALES = {"DIMENSION_LIST", "REFERENCE_LIST"}


def has_mark(head: bytes) -> bool:
    """A block of the user's own, such as MATLAB's, may come first."""
    return any(head.startswith(MARK, at) for at in (0, 512, 1024, 2048))


def _h5py() -> Any:
    return dataset.library("h5py", (3, 0), "hdf5")


def _open(path: Path) -> Any:
    try:
        file = _h5py().File(path, "r")
    except BlockingIOError as error:
        raise OSError("another program is writing it. Close it there first.") from error
    except OSError as error:
        if error.errno:
            raise
        raise OSError(
            f"it is cut off, damaged or not HDF5 ({error}). Write or copy it again."
        ) from error
    if file.mode != "r":
        file.close()
        raise OSError("this process has it open for writing. Close it first.")
    return file


def _datasets(file: Any) -> dict[str, bool]:
    found = {}

    def visit(name: str, node: Any) -> None:
        if _has_values(node):
            found[name] = bool(node.is_scale)

    file.visititems(visit)
    return found


def _has_values(node: Any) -> bool:
    if not isinstance(node, _h5py().Dataset):
        return False
    label = node.attrs.get("NAME")
    return not (isinstance(label, bytes) and label.startswith(_BARE_DIMENSION))


@contextlib.contextmanager
def open_dataset(path: Path, name: str | None) -> Iterator[Dataset]:
    with _open(path) as file:
        name = name or dataset.only_one(_datasets(file))
        if not _has_values(node := file.get(name)):
            raise dataset.not_found(name, _datasets(file))
        if node.shape is None:
            raise ValueError(f"{name!r} has no shape and no values. Pick another dataset.")
        attributes = {key: node.attrs[key] for key in conventions.NAMES if key in node.attrs}
        read: Any = functools.partial(_read, node)
        if _is_plain(node, file):  # For columns, HDF5 itself would read the other ranks' too.
            strides = contiguous.strides_of(node.shape, node.dtype)
            read = contiguous.reader(file.id.get_vfd_handle(), node.id.get_offset(), strides)
        yield Dataset(node.shape, node.dtype, read, attributes, node.chunks)


def _is_plain(node: Any, file: Any) -> bool:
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


def _read(node: Any, box: Box, values: Array) -> None:
    try:
        node.read_direct(values, boxes.index_of(box))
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
        with h5py.File(draft, "r+" if has_old else "x") as file:
            name = self.name or _DEFAULT_NAME
            kept = _remove(file, name, self.shape) if name in file else _Kept([], [], [])
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            node = file.create_dataset(name, self.shape, self.shards.dtype, dcpl=properties)
            _restore(node, kept)
            if not self.shape:  # For a single number, h5py drops the properties.
                node[()] = np.zeros((), node.dtype)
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


def _default_name(file: Any) -> str:
    if (datasets := _datasets(file)) and _DEFAULT_NAME not in datasets:
        raise ValueError(
            f"it holds {dataset.listed(datasets)}. Pass name= to replace one or add one."
        )
    return _DEFAULT_NAME


def _check_place(file: Any, name: str) -> None:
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


class _Attribute(NamedTuple):
    name: bytes
    type: Any
    space: Any
    value: Array | None

    @property
    def type_in_memory(self) -> Any:
        """The file's own, as a conversion would cut the last letter off netCDF's texts."""
        return None if self.value is None or self.value.dtype.hasobject else self.type


class _Kept(NamedTuple):
    """What a new dataset takes over from the one that it replaces."""

    attributes: list[_Attribute]
    scales: list[tuple[int, Any]]  # Those of its own axes.
    scaled: list[tuple[Any, int]]  # The datasets, and their axes, of which it is the scale.


def _remove(file: Any, name: str, shape: tuple[int, ...]) -> _Kept:
    old = file.get(name)
    if not isinstance(file.get(name, getlink=True), _h5py().HardLink):
        del file[name]  # Only the link goes. What it leads to is another dataset.
        return _Kept([], [], [])
    scales = [(axis, scale) for axis, dim in enumerate(old.dims) for scale in dim.values()]
    scaled = [(file[user], int(axis)) for user, axis in old.attrs.get("REFERENCE_LIST", ())]
    if (scales or scaled) and old.shape != shape:
        raise ValueError(
            f"{name!r} shares its dimensions {old.shape} with other datasets, and the array has "
            f"the shape {shape}. Pass another name."
        )
    dropped = conventions.describing_old_values(old.attrs) | _LINKS_TO_SCALES
    if not _has_values(old):
        dropped.add("NAME")
    attributes = [_attribute(old, key) for key in old.attrs if key not in dropped]
    for axis, scale in scales:
        old.dims[axis].detach_scale(scale)
    for user, axis in scaled:
        user.dims[axis].detach_scale(old)
    old.id.close()  # Else HDF5 could not give its space to the new one.
    del file[name]
    return _Kept(attributes, scales, scaled)


def _attribute(node: Any, name: str) -> _Attribute:
    stored = node.attrs.get_id(name)
    value = None if stored.shape is None else np.zeros(stored.shape, stored.dtype)
    attribute = _Attribute(stored.name, stored.get_type(), stored.get_space(), value)
    if value is not None:
        stored.read(value, mtype=attribute.type_in_memory)
    return attribute


def _restore(node: Any, kept: _Kept) -> None:
    for each in kept.attributes:
        stored = _h5py().h5a.create(node.id, each.name, each.type, each.space)
        if each.value is not None:
            stored.write(each.value, mtype=each.type_in_memory)
    for axis, scale in kept.scales:
        node.dims[axis].attach_scale(scale)
    for user, axis in kept.scaled:
        user.dims[axis].attach_scale(node)
