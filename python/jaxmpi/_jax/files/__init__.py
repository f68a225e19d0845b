"""Gets arrays into a job, and results out. JAX is imported only when a function is called."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Sequence

    import jax
    from numpy.typing import DTypeLike


def gather(tree: Any, *, to: int | None = 0) -> Any:
    """Gives the arrays of `tree` as NumPy arrays on process `to`, and None on the others.

    With `to=None`, every process gets them. All processes that hold a part must call this.
    """
    from jaxmpi._jax.files import gathering

    return gathering.gather(tree, to)


def load(
    path: str | os.PathLike[str],
    sharding: "jax.sharding.Sharding",
    *,
    name: str | None = None,
    dtype: "DTypeLike | None" = None,
    pad: complex | None = None,
) -> "jax.Array":
    """Reads an array from a .npy, HDF5, netCDF or Zarr file. Each process reads only its part.

    All processes of `sharding` must call this.

    Args:
        name: The dataset, which may be left out if the file has only one.
        dtype: The type to convert to. Without it, a type that JAX would change is an error.
        pad: The value that fills an axis up to the next size that its devices divide.
    """
    from jaxmpi._jax.files import loading

    return loading.load(path, sharding, name, dtype, pad)


def save(
    path: str | os.PathLike[str],
    array: "jax.typing.ArrayLike",
    *,
    name: str | None = None,
    shape: "Sequence[int] | None" = None,
) -> None:
    """Writes an array to a .npy, HDF5 or Zarr file, by the ending of `path`.

    All processes that hold a part must call this. When it returns, the data is on disk. If it
    fails, the earlier contents are still there.

    Args:
        name: The dataset. The file's other datasets are kept.
        shape: Writes only so much of each axis, to cut off what `load` has padded.
    """
    from jaxmpi._jax.files import saving

    saving.save(path, array, name, shape)
