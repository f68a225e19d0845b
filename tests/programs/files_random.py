"""Saves random arrays from one layout, and loads and gathers them on another.

files_random.py FOLDER FIRST_SEED LAST_SEED ENDING...

Pages, blocks, chunks and buffers are a few bytes long, so that small arrays have many of each.
"""

import os
import sys
from pathlib import Path

import jax
import numpy as np
from common import report
from files_common import barrier, hidden_in, on_first, placed, read, same
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi

TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]

# What this process has written in the latest save: pages of a file, or chunks.
written = set()


def watch_writes():
    from jaxmpi._jax.files.formats import contiguous

    def pwrite(descriptor, data, at, original=os.pwrite):
        page = contiguous.PAGE_BYTES
        written.update(map(str, range(at // page, -(-(at + len(data)) // page))))
        return original(descriptor, data[:37], at)  # A write may be short.

    def audit(event, arguments):
        if event == "os.rename" and "/draft/" in str(arguments[1]):
            written.add(str(arguments[1]).partition("/draft/")[2])

    os.pwrite = pwrite
    sys.addaudithook(audit)


def shrink(random):
    from jaxmpi._jax.files import exchange, loading
    from jaxmpi._jax.files.formats import contiguous, writer, zarr

    contiguous.PAGE_BYTES = int(random.choice([8, 64, 256]))
    contiguous._GAP_BYTES, contiguous._SIEVE_BYTES = random.choice([1, 16, 200, 4096], 2).tolist()
    loading.BLOCK_BYTES, writer.BLOCK_BYTES = random.choice([200, 1000, 1 << 20], 2).tolist()
    zarr.CHUNK_BYTES = int(random.choice([300, 1000, 1 << 20]))
    exchange._SMALL_BYTES, exchange._LARGE_BYTES = 64, 256


def random_sharding(random, ndim):
    """Gives the number of parts of each axis too."""
    devices = jax.devices()
    if random.random() < 0.4:
        devices = [devices[at] for at in random.permutation(len(devices))]
    rows = random.choice([count for count in range(1, 9) if len(devices) % count == 0])
    mesh = Mesh(np.reshape(devices, (rows, -1)), ("a", "b"))
    places = {
        name: random.integers(-1, ndim) if ndim else -1 for name in random.permutation([*"ab"])
    }
    spec = [tuple(str(name) for name in places if places[name] == axis) for axis in range(ndim)]
    parts = [int(np.prod([mesh.shape[name] for name in names])) for names in spec]
    return NamedSharding(mesh, P(*(names or None for names in spec))), parts


def padded(whole, parts, value):
    widths = [(0, -size % count) for size, count in zip(whole.shape, parts, strict=True)]
    return np.pad(whole, widths, constant_values=value) if widths else whole


def write_with_library(path, whole, random):
    stored = whole.astype(whole.dtype.newbyteorder(random.choice(["<", ">"])))
    chunks = tuple(int(random.integers(1 + size // 4, size + 1)) for size in whole.shape if size)
    has_chunks = whole.size and whole.ndim and random.random() < 0.7
    if path.suffix == ".npy":
        with path.open("wb") as file:
            ordered = np.array(stored, order=random.choice(["C", "F"]))
            np.lib.format.write_array(file, ordered, (int(random.integers(1, 4)), 0))
    elif path.suffix == ".h5":
        import h5py

        options = {"chunks": chunks, "compression": [None, "gzip", "lzf"][random.integers(3)]}
        version, block = random.choice(["earliest", "v108", "v110", "latest"]), random.integers(2)
        with h5py.File(
            path, "w", libver=(str(version), "latest"), userblock_size=512 * block
        ) as file:
            file.create_dataset("any/name", data=stored, **(options if has_chunks else {}))
    else:
        import zarr

        options = [
            {"zarr_format": 2, "order": "C"},
            {"zarr_format": 2, "order": "F"},
            {"compressors": None},
            {"shards": tuple(2 * size for size in chunks)} if has_chunks else {},
        ][random.integers(4)] | ({"chunks": chunks} if has_chunks else {})
        array = zarr.create_array(path, shape=whole.shape, dtype=stored.dtype, **options)
        array[...] = stored


def check_each_page_has_one_writer(folder):
    (folder / f"written-{jax.process_index()}").write_text(" ".join(written))
    barrier()
    all_written = [each for path in folder.glob("written-*") for each in path.read_text().split()]
    assert len(all_written) == len(set(all_written)), all_written
    barrier()
    return len(all_written)


def run(seed, folder, ending):
    random, path = np.random.default_rng(seed), folder / f"{seed}{ending}"
    shrink(random)
    ndim, dtype = random.choice(5, p=[0.06, 0.2, 0.4, 0.24, 0.1]), np.dtype(random.choice(TYPES))
    shape = tuple(random.integers(1, [0, 700, 40, 12, 7][ndim], ndim).tolist()) if ndim else ()
    if ndim and random.random() < 0.08:
        shape = tuple(np.where(np.arange(ndim) == random.integers(ndim), 0, shape).tolist())
    raw = random.integers(0, 2 if dtype.kind == "b" else 256, (*shape, dtype.itemsize), np.uint8)
    whole = raw.view(dtype)[..., 0].copy()  # Any bits, so NaNs and minus zeros too.

    source, parts = random_sharding(random, ndim)
    array = placed(padded(whole, parts, 0), source)
    name = None if ending == ".npy" or random.random() < 0.5 else "fields/u"
    written.clear()
    jaxmpi.save(path, array, name=name, shape=shape)
    same(read(path, name), whole)
    pieces = check_each_page_has_one_writer(folder)

    theirs = path.with_stem(f"theirs-{seed}")
    on_first(write_with_library, theirs, whole, np.random.default_rng(seed))
    for each in (path, theirs):
        target, parts = random_sharding(random, ndim)
        array, expected = jaxmpi.load(each, target, pad=1), padded(whole, parts, 1)
        assert array.sharding == target
        same(array, expected)

    to = [None, *range(jax.process_count())][random.integers(jax.process_count() + 1)]
    gathered = jaxmpi.gather({"u": [array], "step": 7}, to=to)
    if to in (None, jax.process_index()):
        assert gathered["step"] == 7
        assert type(gathered["u"][0]) is np.ndarray
        same(gathered["u"][0], expected)
    else:
        assert gathered is None
    return pieces


def main(folder, first, last, *endings):
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize()
    watch_writes()
    pieces = dict.fromkeys(endings, 0)
    for seed in range(int(first), int(last)):
        ending = endings[seed % len(endings)]
        try:
            pieces[ending] += run(seed, Path(folder), ending)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
    assert not hidden_in(Path(folder))
    report(pieces=pieces)


if __name__ == "__main__":
    main(*sys.argv[1:])
