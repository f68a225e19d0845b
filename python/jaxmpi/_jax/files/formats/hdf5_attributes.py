"""Carries attributes and dimension scales over from a replaced HDF5 dataset to the new one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxmpi._jax.files import conventions
from jaxmpi._jax.files.boxes import Array
from jaxmpi._jax.files.formats import dataset, netcdf4

if TYPE_CHECKING:
    import h5py

# HDF5 keeps these itself, when datasets are attached to the scales of their dimensions.
_LINKS_TO_SCALES = {"DIMENSION_LIST", "REFERENCE_LIST"}


class _Attribute(NamedTuple):
    name: bytes
    type: "h5py.h5t.TypeID"
    space: "h5py.h5s.SpaceID"
    value: Array | None

    @property
    def type_in_memory(self) -> "h5py.h5t.TypeID | None":
        """The file's own, as a conversion would cut the last letter off netCDF's texts."""
        return None if self.value is None or self.value.dtype.hasobject else self.type


class Kept(NamedTuple):
    """What a new dataset takes over from the one that it replaces."""

    attributes: Sequence[_Attribute] = ()
    scales: Sequence[tuple[int, "h5py.Dataset"]] = ()  # Those of its own axes.
    # The datasets, and their axes, of which it is the scale.
    scaled: Sequence[tuple["h5py.Dataset", int]] = ()


def remove(file: "h5py.File", name: str, shape: tuple[int, ...]) -> Kept:
    import h5py

    old = file.get(name)
    if not isinstance(file.get(name, getlink=True), h5py.HardLink):
        del file[name]  # Only the link goes. What it leads to is another dataset.
        return Kept()
    scales = [(axis, scale) for axis, dim in enumerate(old.dims) for scale in dim.values()]
    scaled = [(file[user], int(axis)) for user, axis in old.attrs.get("REFERENCE_LIST", ())]
    names = [scale.name.rpartition("/")[2] for _, scale in scales]
    has_given_axes = bool(scales) and names != dataset.made_up_axes(old.shape)
    if (has_given_axes or scaled) and old.shape != shape:
        raise ValueError(
            f"{name!r} shares its dimensions {old.shape} with other datasets, and the array has "
            f"the shape {shape}. Pass another name."
        )
    dropped = conventions.describing_old_values(old.attrs) | _LINKS_TO_SCALES
    if netcdf4.is_bare_dimension(old):
        dropped.add("NAME")
    attributes = [_attribute(old, key) for key in old.attrs if key not in dropped]
    for axis, scale in scales:
        old.dims[axis].detach_scale(scale)
    for user, axis in scaled:
        user.dims[axis].detach_scale(old)
    old.id.close()  # Else HDF5 could not give its space to the new one.
    del file[name]
    return Kept(attributes, scales if has_given_axes else (), scaled)


def _attribute(node: "h5py.Dataset", name: str) -> _Attribute:
    stored = node.attrs.get_id(name)
    value = None if stored.shape is None else np.zeros(stored.shape, stored.dtype)
    attribute = _Attribute(stored.name, stored.get_type(), stored.get_space(), value)
    if value is not None:
        stored.read(value, mtype=attribute.type_in_memory)
    return attribute


def restore(node: "h5py.Dataset", kept: Kept) -> None:
    import h5py

    for each in kept.attributes:
        stored = h5py.h5a.create(node.id, each.name, each.type, each.space)
        if each.value is not None:
            stored.write(each.value, mtype=each.type_in_memory)
    for axis, scale in kept.scales:
        node.dims[axis].attach_scale(scale)
    for user, axis in kept.scaled:
        user.dims[axis].attach_scale(node)
