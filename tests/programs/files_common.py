"""What the programs that test load, save and gather share."""

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

ENDINGS = (".npy", ".h5", ".zarr")


def barrier():
    multihost_utils.sync_global_devices("files")


def on_first(work, *arguments):
    """Runs it on process 0, while the others neither read nor write."""
    barrier()
    if jax.process_index() == 0:
        work(*arguments)
    barrier()


def sharding(*spec):
    return NamedSharding(Mesh(np.array(jax.devices()), "i"), P(*spec))


def placed(whole, where):
    return jax.make_array_from_callback(whole.shape, where, whole.__getitem__, dtype=whole.dtype)


def read(path, name=None):
    """By the format's own library."""
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".zarr":
        import zarr

        return np.asarray(zarr.open_array(path / (name or ""), mode="r")[...])
    import h5py

    with h5py.File(path) as file:
        return np.asarray(file[name or "data"][...])


def same(got, want):
    """The same type, shape and bits, in each shard that this process has."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (got.dtype, got.shape, want)
    pairs = [(got, want)]
    if isinstance(got, jax.Array):
        pairs = [(np.asarray(each.data), want[each.index]) for each in got.addressable_shards]
    for own, expected in pairs:
        assert own.tobytes() == np.asarray(expected).tobytes(), (own, expected)


def hidden_in(folder):
    return [each for each in folder.rglob("*") if "jaxmpi" in each.name]
