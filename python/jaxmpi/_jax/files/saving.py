"""jaxmpi.save().

The new array is written beside the old one, and a rename puts it in its place. The leader creates
it and renames it, and in between all processes write.
"""

import contextlib
import operator
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxmpi._jax.files import dtypes, formats, replacing, shards
from jaxmpi._jax.files.boxes import Shape


def save(
    given_path: str | os.PathLike[str],
    array: jax.typing.ArrayLike,
    name: str | None,
    shape: Sequence[int] | None,
) -> None:
    group = shards.group_of(array)
    heading = f"jaxmpi.save cannot write {given_path}"
    with group.sharing_errors(heading) as cleanup:
        path, name = formats.as_path(given_path), formats.as_name(name)
        array = _as_array(array)
        shape = array.shape if shape is None else _within(shape, array.shape)
        group.check_same(f"{array.dtype}{list(shape)} for {path}, name={name}")
        if isinstance(array, jax.Array) and not array.addressable_shards:
            return
        values = shards.Shards(array, group)
        writer = formats.writer_for(path, name, shape, values)

        place = ""
        if group.is_leader:
            writer.prepare()
            draft = cleanup.enter_context(replacing.draft_for(writer.target))
            place = f"{writer.create(draft)} {draft.parent.name}"
        offset, _, folder = group.share(place).partition(" ")
        draft = replacing.find_draft(writer.target, folder)
        writer.write(draft, int(offset))

        group.barrier()
        if group.is_leader:
            writer.commit(draft)
            cleanup.close()
        group.barrier()
        replacing.refresh(writer.target.parent)


def _as_array(array: jax.typing.ArrayLike) -> jax.Array | np.ndarray:
    if not isinstance(array, jax.Array | np.ndarray | np.generic | complex | float | int):
        raise TypeError(
            f"its second argument is a {type(array).__name__}. Pass one array, with a name of its "
            "own. For a whole tree of arrays, use Orbax."
        )
    if np.ma.isMaskedArray(array):
        raise TypeError("the format has no masks. Save array.filled(np.nan).")
    shards.check_has_values(array)
    array = array if isinstance(array, jax.Array) else np.asarray(array)
    dtypes.check_savable(array.dtype)
    return array


def _within(shape: Any, whole: Shape) -> Shape:
    with contextlib.suppress(TypeError, ValueError):
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        if all(0 <= size <= most for size, most in zip(sizes, whole, strict=True)):
            return sizes
    raise ValueError(
        f"shape={shape} is no part of the array's {whole}. Pass a size for each axis, and none "
        "that is larger."
    )
