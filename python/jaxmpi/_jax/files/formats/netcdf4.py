"""What netCDF-4 adds to HDF5: named dimensions, each of which is a dataset, its *scale*."""

from typing import TYPE_CHECKING

import numpy as np

from jaxmpi._jax.files.boxes import Shape
from jaxmpi._jax.files.formats import dataset

if TYPE_CHECKING:
    import h5py

ENDINGS = (".nc", ".nc4")
# The label of a scale that only stands for a dimension, and has no values.
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable."
# The prefix of a variable that has the name of a dimension, but is not its coordinate.
_NOT_A_COORDINATE = "_nc4_non_coord_"
_ID = "_Netcdf4Dimid"


def has_written(file: "h5py.File") -> bool:
    return "_NCProperties" in file.attrs


def is_bare_dimension(node: "h5py.Dataset") -> bool:
    label = node.attrs.get("NAME")
    return isinstance(label, bytes) and label.startswith(_BARE_DIMENSION)


def shown_name(stored: str) -> str:
    return stored.replace(_NOT_A_COORDINATE, "")


def stored_name(file: "h5py.File", shown: str) -> str:
    group, slash, last = shown.rpartition("/")
    return other if (other := f"{group}{slash}{_NOT_A_COORDINATE}{last}") in file else shown


def shape_of(node: "h5py.Dataset") -> Shape:
    """An unlimited dimension is as long as the longest variable that has it."""
    shape = list(node.shape)
    for axis, most in enumerate(node.maxshape or ()):
        for scale in node.dims[axis].values() if most is None else ():
            if _ID in scale.attrs:
                users = [(node.file[each], at) for each, at in scale.attrs["REFERENCE_LIST"]]
                shape[axis] = max(len(scale), *(user.shape[at] for user, at in users))
    return tuple(shape)


def name_dimensions(node: "h5py.Dataset") -> None:
    """Readers would guess them, and h5netcdf then mixes up those of the other variables too."""
    ids = [-1]
    node.file.visititems(lambda _, each: ids.append(int(each.attrs.get(_ID, -1))))
    for axis, name in enumerate(dataset.made_up_axes(node.shape)):
        if name not in node.parent:
            size = node.shape[axis]
            scale = node.parent.create_dataset(name, (size,), ">f4", track_order=True)
            scale.make_scale(f"{_BARE_DIMENSION.decode()}{size:10}")
            ids.append(max(ids) + 1)
            scale.attrs[_ID] = np.int32(ids[-1])
        node.dims[axis].attach_scale(node.parent[name])
