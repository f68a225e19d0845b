"""Zarr, versions 2 and 3: a folder with a file for each chunk, or a group of such folders.

A folder cannot be renamed over another. So `u` first becomes `u.jaxmpi-old`, and then the draft
becomes `u`. After a kill between the two, `load` and `save` take the former for `u`.
"""

import base64
import collections
import contextlib
import functools
import itertools
import json
import math
import operator
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import EllipsisType, ModuleType
from typing import Any, Protocol

import numpy as np

from jaxmpi._jax.files import boxes, conventions, replacing
from jaxmpi._jax.files.boxes import Array, Box, Shape
from jaxmpi._jax.files.formats import dataset, writer
from jaxmpi._jax.files.formats.dataset import Dataset
from jaxmpi._jax.files.shards import Shards

CHUNK_BYTES = 4 << 20
_OLD = ".jaxmpi-old"
_METADATA = "zarr.json"
# These are of version 2. The last is xarray's attribute for the names of the axes.
_ARRAY, _GROUP, _CONSOLIDATED, _AXES = ".zarray", ".zgroup", ".zmetadata", "_ARRAY_DIMENSIONS"


class _Array(Protocol):
    """The members of the library's Array that we use."""

    shape: Shape
    chunks: Shape
    ndim: int
    dtype: np.dtype
    attrs: Mapping[str, Any]
    metadata: Any  # Its class differs between the versions of the format.

    def __getitem__(self, index: EllipsisType) -> Array: ...
    def __setitem__(self, index: boxes.Index, values: Array) -> None: ...
    def get_basic_selection(self, index: boxes.Index, *, out: object) -> None: ...


def _zarr() -> ModuleType:
    return dataset.library("zarr", (3, 1), "jaxmpi[zarr]")


def _old(folder: Path) -> Path:
    return Path(f"{folder.resolve()}{_OLD}")


def _current(folder: Path) -> Path:
    return _old(folder) if not folder.exists() and _old(folder).exists() else folder


def is_folder(path: Path) -> bool:
    return _current(path).is_dir()


def kind_of(folder: Path) -> str | None:
    """Says "array" or "group", without the library."""
    if (folder / _METADATA).is_file():
        return str(_metadata(folder).get("node_type"))
    return (
        "array" if (folder / _ARRAY).is_file() else "group" if (folder / _GROUP).is_file() else None
    )


def _metadata(folder: Path) -> Any:
    try:
        return json.loads((folder / _METADATA).read_bytes())
    except ValueError as error:
        raise ValueError(
            f"{folder / _METADATA} is cut off or damaged. Write or copy it again."
        ) from error


def _open_array(folder: Path, mode: str = "r") -> _Array:
    result: _Array = _zarr().open_array(folder, mode=mode)
    return result


def _datasets(group: Path) -> dict[str, bool]:
    found = {}
    for name in {each.name.removesuffix(_OLD) for each in group.iterdir() if each.is_dir()}:
        if (kind := kind_of(folder := _current(group / name))) == "array":
            found[name] = _axes_of(_open_array(folder)) == [name]
        elif kind == "group":
            found |= {f"{name}/{inner}": each for inner, each in _datasets(folder).items()}
    return found


def _axes_of(array: _Array) -> list[str]:
    """Gives the names of its axes, if they have any."""
    return list(getattr(array.metadata, "dimension_names", None) or array.attrs.get(_AXES, ()))


@contextlib.contextmanager
def open_dataset(path: Path, name: str | None) -> Iterator[Dataset]:
    folder = _current(path)
    if (kind := kind_of(folder)) is None:
        raise IsADirectoryError("it is a folder, but not one of Zarr. Name a file in it.")
    if kind == "group":
        name = name or dataset.only_one(_datasets(path))
        if kind_of(folder := _current(path / name)) != "array":
            raise dataset.not_found(name, _datasets(path))
    elif name is not None:
        raise ValueError("it is one array, and no group of them. Leave name= out.")
    array = _open_array(folder)
    read = functools.partial(_read, array)
    yield Dataset(array.shape, array.dtype, read, _attributes(array), array.chunks)


def _attributes(array: _Array) -> dict[str, Any]:
    """xarray has its own ways to store the mark of missing values, one for each version."""
    attributes = dict(array.attrs)
    if _AXES in attributes and array.metadata.zarr_format == 2:
        if (mark := array.metadata.fill_value) is not None:
            attributes["_FillValue"] = mark
    elif array.dtype.kind in "fc" and isinstance(mark := attributes.get("_FillValue"), str | list):
        with contextlib.suppress(TypeError, ValueError):  # Another writer may mean something else.
            raw = b"".join(base64.b64decode(each, validate=True) for each in np.ravel(mark))
            attributes["_FillValue"] = np.frombuffer(
                raw, "<c16" if array.dtype.kind == "c" else "<f8"
            )
    return attributes


def _read(array: _Array, box: Box, values: Array) -> None:
    from zarr.buffer.cpu import NDBuffer

    try:
        if box:
            array.get_basic_selection(boxes.index_of(box), out=NDBuffer.from_numpy_array(values))
        else:
            values[...] = array[...]
    except (OSError, MemoryError):
        raise
    except Exception as error:  # Each codec has errors of its own.
        raise ValueError(
            f"a chunk is cut off or damaged ({error}). Write or copy it again."
        ) from error


class ZarrWriter(writer.Writer):
    """A chunk is written by a process that holds its first element, and mostly all of it."""

    def __init__(self, path: Path, name: str | None, shape: Shape, shards: Shards) -> None:
        super().__init__(path, name, shape, shards)
        self._place = path.resolve() / (name or "")
        self.target = self._place.resolve()
        self._chunks = _chunks_for(shards.shard_shape, shards.dtype.itemsize)
        _zarr()

    def prepare(self) -> None:
        """Makes the groups above a named array."""
        if not (root := self.path.resolve()).parent.is_dir():
            raise FileNotFoundError(f"there is no folder {root.parent}. Create it first.")
        parts = self.name.split("/") if self.name else []
        for folder in (root.joinpath(*parts[:count]) for count in range(len(parts))):
            if kind_of(_current(folder)) == "array":
                raise ValueError(
                    f"{folder} is an array, so it cannot hold {self.name!r}. Choose another path."
                )
            if kind_of(folder) is None:
                _create_group(folder.resolve())

    def create(self, draft: Path) -> int:
        if (current := _current(self.target)) != self.target:
            current.rename(self.target)
        if kind_of(self.target) == "group":
            held = dataset.listed(_datasets(self.target))
            raise ValueError(
                f"{self.target} is a group, and holds {held}. Pass name= to replace one or add one."
            )
        version, attributes = _version_in(self._place.parent), {}
        axes = dataset.made_up_axes(self.shape)
        if kind_of(self.target) == "array":
            old = _open_array(self.target)
            dropped = conventions.describing_old_values(old.attrs)
            version = old.metadata.zarr_format
            attributes = {key: value for key, value in old.attrs.items() if key not in dropped}
            for axis, name in enumerate(_axes_of(old) if old.ndim == len(self.shape) else ()):
                if old.shape[axis] == self.shape[axis]:
                    axes[axis] = name
        else:
            _check_is_free(self.target)
        if version == 2:
            attributes[_AXES] = axes
        # xarray would take version 2's fill value for the mark of missing values.
        _zarr().create_array(
            draft,
            shape=self.shape,
            dtype=self.shards.dtype.newbyteorder("="),
            chunks=self._chunks,
            fill_value=None if version == 2 else 0,
            attributes=attributes,
            dimension_names=None if version == 2 else axes,
            zarr_format=version,
        )
        _sync_entries(draft)
        return 0

    def write(self, draft: Path, offset: int) -> None:
        # Looking for chunks of zeros to leave out would take longer than compressing them.
        with _zarr().config.set({"array.write_empty_chunks": True}):
            array = _open_array(draft, "r+")
        folders: set[Path] = set()

        def write_chunk(values: Array, block: Box, chunk: Box) -> None:
            array[boxes.index_of(chunk)] = boxes.view(values, block, chunk)
            place = tuple(map(operator.floordiv, boxes.corner_of(chunk), self._chunks))
            file = Path(array.metadata.encode_chunk_key(place))
            replacing.sync(draft / file)  # Now, as other threads have work to do meanwhile.
            folders.update(file.parents)

        # Given several chunks, the library would go on writing the others after one has failed.
        with ThreadPoolExecutor() as threads:
            for blocks in writer.in_rounds(self._blocks()):
                for values in self.shards.collect({at: [block] for at, block in blocks.items()}):
                    block = blocks[self.shards.group.process]
                    chunks = boxes.split(block, self._chunks, 1)
                    list(threads.map(functools.partial(write_chunk, values, block), chunks))
        for folder in folders:
            replacing.sync(draft / folder)

    def _blocks(self) -> dict[int, list[Box]]:
        blocks = collections.defaultdict(list)
        most = writer.BLOCK_BYTES // self.shards.dtype.itemsize
        for shard, holders in self.shards.holders.items():
            own_chunks = tuple(
                range(span.start + -span.start % chunk, min(span.stop + -span.stop % chunk, size))
                for span, chunk, size in zip(shard, self._chunks, self.shape, strict=True)
            )
            parts = boxes.split(own_chunks, self._chunks, most)
            for holder, block in zip(itertools.cycle(holders), parts):
                blocks[holder].append(block)
        return blocks

    def commit(self, draft: Path) -> None:
        old = _old(self.target)
        if self.target.exists():
            replacing.copy_access(self.target, draft)
        with _keeping_consolidated(self._place):
            # What is to be deleted moves beside the draft, so half of it never passes for an array.
            if old.exists():
                old.rename(draft.with_name("older"))
            if self.target.exists():
                self.target.rename(old)
            try:
                draft.rename(self.target)
            finally:
                if old.exists():
                    is_replaced = self.target.exists()
                    old.rename(draft.with_name("old") if is_replaced else self.target)
            replacing.sync(self.target.parent)


def _chunks_for(shard: Shape, element_bytes: int) -> Shape:
    """Chunks that divide a shard need no exchange. Only a size without such a divisor does."""
    chunks, room = [], max(CHUNK_BYTES // element_bytes, 1)
    for size in reversed(shard):
        counts = range(math.ceil(size / room), 4 * math.ceil(size / room))
        chunk = next((size // count for count in counts if size % count == 0), room if size else 1)
        chunks.append(chunk)
        room = room // chunk if chunk == size else 1
    return tuple(reversed(chunks))


def _version_in(group: Path) -> int:
    return 2 if (group / _GROUP).exists() else 3


def _check_is_free(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise ValueError(f"{folder} is not of Zarr, and would be lost. Choose another path.")


def _create_group(folder: Path) -> None:
    with replacing.draft_for(folder) as draft:
        if kind_of(folder) is None:  # Another job may have been first.
            _check_is_free(folder)
            _zarr().create_group(draft, zarr_format=_version_in(folder.parent))
            _sync_entries(draft)
            if folder.exists():
                replacing.copy_access(folder, draft)
            draft.replace(folder)
            replacing.sync(folder.parent)


def _sync_entries(folder: Path) -> None:
    for path in (*folder.iterdir(), folder):
        replacing.sync(path)


@contextlib.contextmanager
def _keeping_consolidated(array: Path) -> Iterator[None]:
    """A group may hold a copy of all its arrays' metadata, as xarray's do.

    A reader that trusts an outdated copy gets wrong values. So the copy is removed first, which
    only slows readers, and is made again at the end.
    """
    groups = list(itertools.takewhile(lambda each: kind_of(each) == "group", array.parents))
    with replacing.locked(groups[-1] / _METADATA) if groups else contextlib.nullcontext():
        consolidated = [group for group in groups if _remove_consolidated(group)]
        yield
        for group in consolidated:
            # The library warns of the hidden folders, and that version 3 does not specify this.
            with warnings.catch_warnings(action="ignore"):
                _zarr().consolidate_metadata(group)
            replacing.sync(group / (_CONSOLIDATED if _version_in(group) == 2 else _METADATA))


def _remove_consolidated(group: Path) -> bool:
    if _version_in(group) == 2:
        if had_one := (group / _CONSOLIDATED).exists():
            (group / _CONSOLIDATED).unlink()
        return had_one
    metadata = _metadata(group)
    if had_one := bool(metadata.pop("consolidated_metadata", None)):
        with replacing.draft_for(group / "metadata") as draft:
            draft.write_text(json.dumps(metadata, indent=2))
            replacing.replace_file(draft, group / _METADATA)
    return had_one
