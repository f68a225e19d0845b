"""Named cases of load, save and gather, in one job: files_cases.py FOLDER CASE..."""

import errno
import os
import pickle
import re
import stat
import sys
import threading
from pathlib import Path
from unittest import mock

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import zarr
from common import report, set_mesh
from files_common import ENDINGS, barrier, hidden_in, on_first, placed, read, same, sharding
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi

FIELD = np.random.default_rng(0).standard_normal((24, 36), np.float32)


def rows(whole=FIELD):
    return placed(whole, sharding("i"))


def fails(kind, phrase, function, *arguments, **options):
    with pytest.raises(kind, match=phrase) as caught:
        function(*arguments, **options)
    assert isinstance(caught.value, jaxmpi.Error)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))
    text = np.frombuffer(str(caught.value).encode().ljust(2000), np.uint8)
    multihost_utils.assert_equal(text)
    return caught.value


def cannot_load(kind, phrase, path, **options):
    return fails(kind, phrase, jaxmpi.load, path, sharding("i"), **options)


def name_in(path):
    return None if path.suffix == ".npy" else "u"


def missing_and_damaged(folder):
    cannot_load(FileNotFoundError, "absent.npy.*Check the path", folder / "absent.npy")
    cannot_load(IsADirectoryError, "not one of Zarr", folder)
    on_first(np.savez, folder / "several.npz", FIELD)
    cannot_load(ValueError, "Unpack it", folder / "several.npz")
    for path, kind in zip(ENDINGS, (ValueError, OSError, ValueError), strict=True):
        jaxmpi.save(path := folder / f"cut{path}", rows())
        file = max(path.rglob("0")) if path.is_dir() else path  # Only the last rank reads that.
        for length in (file.stat().st_size - 9, 20):
            on_first(os.truncate, file, length)
            cannot_load(kind, "cut off", path)


def names(folder):
    for path in (folder / "both.h5", folder / "both.zarr"):
        for name, scale in (("u", 1), ("/fields/v", 2), ("u", 3)):
            jaxmpi.save(path, rows(FIELD * scale), name=name)
        cannot_load(ValueError, "holds 'fields/v', 'u'. Pass name=", path)
        cannot_load(KeyError, "no dataset 'fields'. It holds 'fields/v', 'u'", path, name="fields")
        for name, phrase in {
            None: "name=",
            "fields": "group",
            "u/w": "cannot hold",
            "../u": "no",
        }.items():
            fails(ValueError, phrase, jaxmpi.save, path, rows(), name=name)
        jaxmpi.save(path, rows().max(), name="peak")
        same(read(path, "peak"), FIELD.max())
        same(read(path, "u"), FIELD * 3), same(read(path, "fields/v"), FIELD * 2)
    fails(ValueError, "Leave name= out", jaxmpi.save, folder / "u.npy", rows(), name="u")
    fails(ValueError, "End it in .npy", jaxmpi.save, folder / "u.txt", rows())
    with mock.patch.dict(os.environ, HOME=str(folder)):
        jaxmpi.save("~/My [run].NPY", rows())
        same(jaxmpi.load("~/My [run].NPY", sharding(None, "i")), FIELD)
    assert (folder / "My [run].NPY").exists()


def types(folder):
    path = folder / "u.npy"
    on_first(np.save, path, FIELD.astype("f8"))
    cannot_load(TypeError, "jax_enable_x64.*dtype='float32'", path)
    cannot_load(TypeError, "jax_enable_x64", path, dtype="float64")
    for dtype in ("float32", float, jnp.bfloat16):
        expected = FIELD.astype("f4" if dtype is float else dtype)
        same(jaxmpi.load(path, sharding("i"), dtype=dtype), expected)
    for last, dtype in ((1 << 31, "i4"), (-1, "u1"), (1e39, "f4"), (np.nan, "i4"), (1j, "f4")):
        on_first(np.save, path, np.r_[np.zeros(23, int), last])
        cannot_load((TypeError, ValueError), "cannot\\. Pass dtype=|imaginary", path, dtype=dtype)
    on_first(np.save, path, np.array([{}] * 24))
    cannot_load(TypeError, "holds object", path)
    for ending in ENDINGS:
        for dtype, wider in ((jnp.bfloat16, "float32"), (jnp.int4, "int8")):
            phrase = re.escape(f"astype('{wider}')")
            fails(TypeError, phrase, jaxmpi.save, folder / f"u{ending}", rows(FIELD.astype(dtype)))
    keys = jax.jit(jax.vmap(jax.random.key))(rows(np.arange(24, dtype="i4")))
    fails(TypeError, "key_data", jaxmpi.save, path, keys)
    fails(TypeError, "Orbax", jaxmpi.save, path, {"u": rows()})
    got = jaxmpi.gather((keys, rows(FIELD.astype(jnp.bfloat16))), to=None)
    assert (got[0] == jax.vmap(jax.random.key)(np.arange(24))).all()
    same(got[1], FIELD.astype(jnp.bfloat16))


def sizes(folder):
    on_first(np.save, path := folder / "odd.npy", FIELD[:23].astype("u1"))
    cannot_load(ValueError, r"axis 0 has the size 23.*pad=VALUE.*\(24, 36\)", path)
    for pad in (-1, 0.5, np.nan, "zero", [0, 0]):
        cannot_load(ValueError, "is no value of uint8", path, pad=pad)
    fails(ValueError, "more axes", jaxmpi.load, path, sharding(None, None, "i"))
    fails(TypeError, "Pass a sharding", jaxmpi.load, path, P("i"))
    for shape in ((25, 36), (23,), (-1, 36)):
        fails(ValueError, "no part of", jaxmpi.save, path, rows(), shape=shape)


def bad_calls(folder):
    rank, array = jax.process_index(), rows()
    fails(ValueError, "on rank 1 .* but rank 0 has", jaxmpi.save, folder / f"{rank}.npy", array)
    fails(ValueError, "on rank 1 .* but rank 0 has", jaxmpi.gather, array, to=rank)
    fails(ValueError, "no process 99", jaxmpi.gather, array, to=99)
    fails(TypeError, "tracing", jax.jit(lambda u: jaxmpi.save(folder / "u.npy", u)), array)
    fails(TypeError, "path first", jaxmpi.save, array, folder / "u.npy")
    array.delete()
    fails(ValueError, "deleted", jaxmpi.gather, array)
    for ending, library in ((".h5", "h5py"), (".zarr", "zarr")):
        jaxmpi.save(path := folder / f"u{ending}", rows())
        with mock.patch.dict(sys.modules, {library: None} if rank == 1 else {}):
            cannot_load(ImportError, f"on rank 1 .*needs {library}.*pip install", path)


def unseen_folder(folder):
    """Each rank has a folder of its own under one name, as with a node's own disk."""
    (own := folder / str(jax.process_index())).mkdir()
    os.chdir(own)
    for path in (Path(f"u{ending}") for ending in ENDINGS):
        fails(
            FileNotFoundError, "no folder .*absent", jaxmpi.save, folder / "absent" / path, rows()
        )
        fails(FileNotFoundError, "on rank 1 .*does not see", jaxmpi.save, path, rows())
        assert not path.exists()
        on_first(jaxmpi.save, path, FIELD)
        cannot_load(FileNotFoundError, "on rank 1 .*all nodes see", path)


def other_things_are_not_replaced(folder):
    def write():
        (folder / "notes.zarr").mkdir(), (folder / "folder.npy").mkdir()
        for name in ("notes.zarr/notes", "notes.h5"):
            (folder / name).write_text("notes")
        with h5py.File(folder / "links.h5", "w") as file, h5py.File(folder / "far.h5", "w") as far:
            far["group/u"], file["far"] = FIELD, h5py.ExternalLink("far.h5", "group")

    on_first(write)
    for name in (None, "u"):
        fails(ValueError, "would be lost", jaxmpi.save, folder / "notes.zarr", rows(), name=name)
    fails(ValueError, "not an HDF5", jaxmpi.save, folder / "notes.h5", rows())
    fails(IsADirectoryError, "a folder", jaxmpi.save, folder / "folder.npy", rows())
    fails(ValueError, "a link to", jaxmpi.save, folder / "links.h5", rows(-FIELD), name="far/u")
    same(jaxmpi.load(folder / "links.h5", sharding("i"), name="far/u"), FIELD)
    assert (folder / "notes.zarr/notes").read_text() == (folder / "notes.h5").read_text() == "notes"
    for holder in (0, 1):
        opened = h5py.File(folder / "far.h5", "a") if jax.process_index() == holder else None
        barrier()
        fails(OSError, "Close it", jaxmpi.save, folder / "far.h5", rows(), name="v")
        opened and opened.close()
        barrier()


def links_permissions_and_attributes(folder):
    def open_group(path):
        return h5py.File(path, "a") if path.suffix == ".h5" else zarr.open_group(path)

    def mark(path, link):
        if path.suffix != ".npy":
            group = open_group(path)
            group.attrs["title"], group["u"].attrs["units"] = "run", "m/s"
            group["u"].attrs["scale_factor"] = 2.0
        link.symlink_to(path.name)
        (path / "u" if path.is_dir() else path).chmod(0o750)

    def check(path):
        group = open_group(path)
        assert (group.attrs["title"], dict(group["u"].attrs)) == ("run", {"units": "m/s"})

    for path in (folder / f"real{ending}" for ending in ENDINGS):
        jaxmpi.save(path, rows(), name=name_in(path))
        on_first(mark, path, link := path.with_stem("link"))
        for _ in range(4):
            jaxmpi.save(link, rows(np.tile(FIELD, (1, 50))), name=name_in(path))
        assert link.is_symlink()
        same(jaxmpi.load(path, sharding("i")), np.tile(FIELD, (1, 50)))
        status = (path / "u" if path.is_dir() else path).stat()
        assert (stat.S_IMODE(status.st_mode), status.st_size < 75 * FIELD.nbytes) == (0o750, True)
        if path.suffix != ".npy":
            on_first(check, path)


def each_rank_saves_its_own(folder):
    """All at once, to one file."""
    for path in (folder / "members.h5", folder / "members.zarr"):
        for step in range(3):
            jaxmpi.save(
                path, jnp.full(5, jax.process_index()), name=f"{step}/{jax.process_index()}"
            )
        barrier()
        for step, rank in np.ndindex(3, jax.process_count()):
            same(read(path, f"{step}/{rank}"), np.full(5, rank, "i4"))


def some_ranks_only(folder):
    last = jax.process_count() - 1
    devices = [each for each in jax.devices() if each.process_index >= last - 1]
    if jax.process_index() >= last - 1:
        where = NamedSharding(Mesh(np.array(devices), "i"), P(None, "i"))
        for path in (folder / f"u{ending}" for ending in ENDINGS):
            jaxmpi.save(path, placed(FIELD, where))
            same(array := jaxmpi.load(path, where), FIELD)
        assert (jaxmpi.gather(array, to=last) is None) == (jax.process_index() != last)
        if last > 1:
            with pytest.raises(ValueError, match=f"holds no part.*to={last - 1}"):
                jaxmpi.gather(array)


def on_one_device(folder):
    """JAX calls a callback's result replicated, though only the first device has its values."""
    whole = np.tile(FIELD, (1, 100))
    result = jax.pure_callback(np.abs, rows(whole), rows(whole))
    same(jaxmpi.gather(result, to=None), abs(whole))
    first = NamedSharding(Mesh(np.array(jax.devices()[:1]), "i"), P())
    for path in (folder / f"u{ending}" for ending in ENDINGS):
        jaxmpi.save(path, result)
        same(jaxmpi.load(path, first), abs(whole))


def in_use(folder):
    """Under a mesh of explicit axes and strict settings, from a thread, and with donation."""
    explicit = (jax.sharding.AxisType.Explicit,)
    mesh, path = jax.make_mesh((jax.device_count(),), ("x",), axis_types=explicit), folder / "u.npy"
    columns = placed(FIELD, NamedSharding(mesh, P(None, "x")))
    with set_mesh(mesh), jax.transfer_guard("disallow"), jax.numpy_dtype_promotion("strict"):
        jaxmpi.save(path, columns)
        same(jaxmpi.gather(jaxmpi.load(path, NamedSharding(mesh, P("x"))), to=None), FIELD)
    shared = jaxmpi.load(path, sharding())  # The devices of a process may share its memory.
    same(jax.jit(lambda u: u * 2, donate_argnums=0)(shared), FIELD * 2)
    saving = threading.Thread(target=jaxmpi.save, args=(path, rows(-FIELD)))
    saving.start(), saving.join()
    same(read(path), -FIELD)
    gathered = jaxmpi.gather(array := placed(FIELD.copy(), sharding()), to=None)
    gathered[...] = 0
    same(array, FIELD)


def reads_only_its_part(folder):
    def bytes_read():
        return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])

    whole = np.random.default_rng(0).random((48, 48 << 10), np.float32)
    for path in (folder / f"u{ending}" for ending in ENDINGS):
        for spec, parts in ((("i",), None), ((None, "i"), None), ((), 1)):
            jaxmpi.save(path, placed(whole, sharding(*spec)))
            jaxmpi.load(path, sharding(*spec))  # This one imports and compiles.
            before = bytes_read()
            same(jaxmpi.load(path, sharding(*spec)), whole)
            assert bytes_read() - before < 1.05 * whole.nbytes / (parts or jax.process_count())


def every_step_is_safe(folder):
    """Before each change to a folder, the file is as a kill at that moment would leave it."""
    seen, watched = set(), []

    def audit(event, arguments):
        if watched and event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate"):
            path = watched.pop()
            own = NamedSharding(Mesh(np.array(jax.local_devices()[:1]), "i"), P())
            if threading.current_thread() is threading.main_thread():
                values = np.asarray(jaxmpi.load(path, own, name=name_in(path)))
                seen.add(
                    (
                        path.suffix,
                        *np.unique(values).tolist(),
                        path.is_dir() and not (path / "u").exists(),
                    )
                )
            watched.append(path)

    sys.addaudithook(audit)
    for path in (folder / f"u{ending}" for ending in ENDINGS):
        jaxmpi.save(path, rows(np.ones_like(FIELD)), name=name_in(path))
        array = rows(np.full_like(FIELD, 2))
        watched += [path] * (jax.process_index() == 0)
        jaxmpi.save(path, array, name=name_in(path))
        watched.clear()
    expected = {(ending, value, False) for ending in ENDINGS for value in (1, 2)}
    assert jax.process_index() or seen == expected | {(".zarr", 1, True)}, seen


def left_by_a_kill(folder):
    def imitate(array):
        zarr.open_array(array).attrs["units"] = "m"
        array.rename(f"{array}.jaxmpi-old")
        array.with_name(f".{array.name}.jaxmpi-k2x9k2x9").joinpath("draft").mkdir(parents=True)
        array.with_name(f".{array.name}.jaxmpi-lock").touch()

    for path, name in ((folder / "one.zarr", None), (folder / "group.zarr", "fields/u")):
        jaxmpi.save(path, rows(), name=name)
        on_first(imitate, path / (name or ""))
        same(jaxmpi.load(path, sharding("i")), FIELD)
        same(jaxmpi.load(path, sharding("i"), name=name), FIELD)
        jaxmpi.save(path, rows(-FIELD), name=name)
        same(read(path, name), -FIELD)
        assert zarr.open_array(path / (name or ""), mode="r").attrs["units"] == "m"


def full_disk(folder):
    """The folder has room for 4 MiB."""
    large = np.random.default_rng(0).random((24, 64 << 10), np.float32)
    for path in (folder / f"u{ending}" for ending in ENDINGS):
        jaxmpi.save(path, rows(), name=name_in(path))
        error = fails(
            OSError, "Free some space", jaxmpi.save, path, rows(large), name=name_in(path)
        )
        assert error.errno == errno.ENOSPC
        for spare in (0, 4096, 8192, 12288):  # So that each step is the one to fail.
            size = os.statvfs(folder).f_bavail * os.statvfs(folder).f_frsize - spare
            on_first((folder / "filler").write_bytes, bytes(size))
            fails(OSError, "space", jaxmpi.save, path, rows(large), name=name_in(path))
            on_first((folder / "filler").unlink)
        same(read(path, name_in(path)), FIELD)


def main(folder, *cases):
    jax.distributed.initialize()
    for case in cases:
        on_first((own := Path(folder, case)).mkdir)
        globals()[case](own)
        barrier()
        assert not hidden_in(own), (case, hidden_in(own))
    report()


if __name__ == "__main__":
    main(*sys.argv[1:])
