"""Picks a file's format. A format's library is imported only when a file needs it."""

import contextlib
import os
from pathlib import Path

from jaxmpi._jax.files.boxes import Shape
from jaxmpi._jax.files.formats import hdf5, netcdf3, npy, zarr
from jaxmpi._jax.files.formats.dataset import Dataset
from jaxmpi._jax.files.formats.writer import Writer
from jaxmpi._jax.files.shards import Shards

_WRITERS: dict[str, type[Writer]] = {
    ".npy": npy.NpyWriter,
    ".zarr": zarr.ZarrWriter,
    **dict.fromkeys(hdf5.ENDINGS, hdf5.Hdf5Writer),
}
_HEAD_BYTES = 4096


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"its first argument is a {type(path).__name__}. Pass the path first.")
    if "://" in os.fsdecode(path):
        raise ValueError("that is a URL. Pass a path on a file system that all nodes see.")
    return Path(os.path.expanduser(os.fsdecode(path)))


def as_name(name: str | None) -> str | None:
    if name is None:
        return None
    parts = list(filter(None, name.split("/"))) if isinstance(name, str) else []
    if not parts or {".", ".."} & set(parts) or "\0" in name:
        raise ValueError(f"name={name!r} names no dataset. Pass one such as 'u' or 'fields/u'.")
    return "/".join(parts)


def open_dataset(path: Path, name: str | None) -> contextlib.AbstractContextManager[Dataset]:
    """Picks the format by what the file holds, whatever its ending."""
    if zarr.is_folder(path):
        return zarr.open_dataset(path, name)
    if not path.exists():
        raise FileNotFoundError(
            f"there is no file {path.absolute()}. Check the path, and that all nodes see it."
        )
    head = _head(path)
    if head.startswith(npy.MARK):
        return npy.open_dataset(path, name)
    if head.startswith(netcdf3.MARK):
        return netcdf3.open_dataset(path, name)
    if hdf5.has_mark(head) or (head and path.suffix.lower() in hdf5.ENDINGS):
        return hdf5.open_dataset(path, name)
    if len(head) < len(hdf5.MARK):
        raise ValueError(f"it is cut off after {len(head)} bytes. Write or copy it again.")
    raise ValueError(
        "it is not a .npy, HDF5, netCDF or Zarr file. Unpack it if it is an archive, such as "
        ".npz, or else convert it."
    )


def writer_for(path: Path, name: str | None, shape: Shape, shards: Shards) -> Writer:
    """Picks the format by the ending, or else by what is there."""
    kind = _WRITERS.get(path.suffix.lower())
    if not kind and (zarr.kind_of(path) or zarr.kind_of(path.parent) == "group"):
        kind = zarr.ZarrWriter
    if not kind and path.is_file() and hdf5.has_mark(_head(path)):
        kind = hdf5.Hdf5Writer
    if not kind:
        raise ValueError("its ending names no format. End it in .npy, .h5 or .zarr.")
    return kind(path, name, shape, shards)


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise ValueError("it is a pipe or a device. Copy what it gives to a file first.")
    with path.open("rb", buffering=0) as file:
        return file.read(_HEAD_BYTES)
