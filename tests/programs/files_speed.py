"""Times load and save beside each format's own library on one process, and notes the peaks.

mpiexec -n 2 python files_speed.py FOLDER [MIB] [ROUNDS]
"""

import os
import re
import shutil
import statistics
import sys
import time
from pathlib import Path

import h5py
import jax
import numpy as np
import zarr
from common import RANK, report
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi

COLUMNS = 1 << 14


def status(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def measure(work):
    """The seconds until all ranks have done it, and the MiB by which this rank's memory rose."""
    multihost_utils.sync_global_devices("start")
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    multihost_utils.sync_global_devices("end")
    seconds = time.perf_counter() - start
    del result
    return seconds, status("VmHWM") - before


def remove(*paths):
    for path in paths if RANK == 0 else ():
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def library_saves(path, whole, ours):
    if path.suffix == ".npy":
        np.save(path, whole)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["data"] = whole
    else:
        zarr.create_array(path, data=whole, chunks=zarr.open_array(ours).chunks)
    for each in (*path.rglob("*"), path, path.parent):
        descriptor = os.open(each, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def library_loads(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["data"][...]
    return np.load(path) if path.suffix == ".npy" else zarr.open_array(path)[...]


def one_round(ours, array, whole):
    theirs = ours.with_stem("theirs")
    works = {
        "save": lambda: jaxmpi.save(ours, array),
        "their save": lambda: RANK or library_saves(theirs, whole, ours),
        "load": lambda: jaxmpi.load(ours, array.sharding),
        "their load": lambda: RANK or library_loads(theirs),
    }
    figures = {}
    # The second run counts, as a virtual machine is slow to give pages that nobody has just used.
    for name, work in works.items():
        for _ in "12":
            remove(*[ours] * (name == "save"), *[theirs] * (name == "their save"))
            figures[name] = measure(work)
    remove(ours, theirs)
    return figures


def main(folder, mebibytes=1024, rounds=5):
    jax.distributed.initialize()
    shape = (int(mebibytes) << 18) // COLUMNS, COLUMNS
    whole = np.random.default_rng(0).standard_normal(shape, np.float32)
    mesh, beyond = Mesh(np.array(jax.devices()), "i"), {}
    for layout, spec in {"rows": P("i"), "columns": P(None, "i")}.items():
        array = jax.make_array_from_callback(shape, NamedSharding(mesh, spec), whole.__getitem__)
        array.block_until_ready()
        part = int(mebibytes) // jax.process_count()
        seconds, peak = measure(lambda: jaxmpi.gather(array))  # noqa: B023
        beyond[f"gather {layout}"] = peak - int(mebibytes) * (RANK == 0)
        if RANK == 0:
            print(f"gather {layout}: {seconds:.2f} s")
        for ending in (".npy", ".h5", ".zarr"):
            path = Path(folder, f"ours{ending}")
            results = [one_round(path, array, whole) for _ in range(int(rounds))]
            for name, held in (("save", 0), ("load", part)):
                seconds = statistics.median(each[name][0] for each in results)
                ratios = (each[name][0] / each[f"their {name}"][0] for each in results)
                beyond[f"{name} {ending} {layout}"] = max(each[name][1] for each in results) - held
                if RANK == 0:
                    print(
                        f"{name} {ending} {layout}: {seconds:.2f} s, "
                        f"{statistics.median(ratios):.2f} of the library's time"
                    )
    report(mebibytes_beyond_part=beyond)


if __name__ == "__main__":
    main(*sys.argv[1:])
