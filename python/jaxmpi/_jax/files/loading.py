"""jaxmpi.load()."""

import functools
import os

import jax
import numpy as np
import numpy.typing as npt
from jax.sharding import Sharding

from jaxmpi._jax.files import boxes, conventions, dtypes, formats
from jaxmpi._jax.files.boxes import Array, Box, Shape
from jaxmpi._jax.files.formats.dataset import Dataset
from jaxmpi._jax.files.group import Group
from jaxmpi._jax.operations.reshard import aligned_empty

# A process reads so much at a time, which bounds the memory for decoding and converting.
BLOCK_BYTES = 16 << 20


def load(
    given_path: str | os.PathLike[str],
    sharding: Sharding,
    name: str | None,
    dtype: npt.DTypeLike | None,
    pad: complex | None,
) -> jax.Array:
    heading = f"jaxmpi.load cannot read {given_path}"
    with Group().sharing_errors(heading):
        if not isinstance(sharding, Sharding):
            raise TypeError(
                f"its second argument, {sharding!r:.60}, is no sharding. Pass a sharding, such as "
                "jax.NamedSharding(mesh, jax.P('x'))."
            )
        group = Group(sharding.device_set)
    with group.sharing_errors(heading):
        path, name = formats.as_path(given_path), formats.as_name(name)
        with formats.open_dataset(path, name) as dataset:
            decoding = conventions.Decoding(dataset.dtype, dataset.attributes)
            dtype = dtypes.to_load(decoding.dtype, dtype)
            shape = _padded(dataset.shape, sharding, may_pad=pad is not None)
            fill = None if pad is None else dtypes.padding(pad, dtype)
            group.check_same(f"{dtype}{list(dataset.shape)} from {path}, name={name}, pad={fill}")
            if not sharding.addressable_devices:
                return jax.make_array_from_single_device_arrays(shape, sharding, [], dtype=dtype)

            @functools.cache
            def shard(box: Box) -> Array:
                values = aligned_empty(boxes.shape_of(box), dtype)
                in_file = boxes.intersection(box, boxes.covering(dataset.shape))
                if in_file != box:
                    values[...] = fill
                _read(dataset, decoding, in_file, values, box)
                return values

            return jax.make_array_from_callback(
                shape, sharding, lambda index: shard(boxes.of_index(index or (), shape)), dtype
            )


def _padded(shape: Shape, sharding: Sharding, *, may_pad: bool) -> Shape:
    devices = len(sharding.device_set)
    try:
        parts = [devices // size for size in sharding.shard_shape((devices,) * len(shape))]
    except (IndexError, ValueError, AssertionError):
        raise ValueError(
            f"the array has the shape {shape}, and the sharding is for more axes. Pass one with "
            f"at most {len(shape)}."
        ) from None
    padded = tuple(size + -size % count for size, count in zip(shape, parts, strict=True))
    if padded != shape and not may_pad:
        axis = next(axis for axis, size in enumerate(shape) if size != padded[axis])
        raise ValueError(
            f"axis {axis} has the size {shape[axis]}, which {parts[axis]} devices do not divide, "
            f"and JAX holds only equal shards. Pass pad=VALUE to fill the array up to {padded}, "
            "or shard another axis."
        )
    return padded


def _read(
    dataset: Dataset, decoding: conventions.Decoding, box: Box, values: Array, held: Box
) -> None:
    """Reads `box` into its place in `values`, which are those of `held`."""
    if dataset.is_transposed:
        box, values, held = box[::-1], values.T, held[::-1]
    is_plain = decoding.changes_nothing and dataset.dtype == values.dtype
    widest = max(dataset.dtype.itemsize, decoding.dtype.itemsize)
    for block in boxes.split(box, dataset.chunks or (1,) * len(box), BLOCK_BYTES // widest):
        place = boxes.view(values, held, block)
        if is_plain and place.flags.c_contiguous:
            dataset.read(block, place)
        else:
            stored = np.empty(place.shape, dataset.dtype)
            dataset.read(block, stored)
            dtypes.convert(decoding.apply(stored), place)
