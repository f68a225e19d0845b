"""Loads what xarray writes in each of its formats, and saves into it: files_of_xarray.py FOLDER"""

import sys
import warnings
from pathlib import Path

import jax
import netCDF4
import numpy as np
import pytest
import xarray
from common import check, report
from files_common import on_first, placed, sharding

import jaxmpi

FIELD = np.random.default_rng(0).uniform(0, 100, (12, 10))
GAPS = np.where(FIELD > 90, np.nan, FIELD)
SINGLE = {"scale_factor": np.float32(0.01), "add_offset": np.float32(50)}
# Each variable's values and encoding.
VARIABLES = {
    "plain": (GAPS.astype("f4"), {}),
    "marked": (GAPS.astype("f4"), {"_FillValue": -999.0}),
    "missing": (GAPS, {"missing_value": -1.0, "_FillValue": None}),
    "packed": (
        GAPS,
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 50.0, "_FillValue": -9999},
    ),
    "single": (GAPS, {"dtype": "i2", "_FillValue": -9999, **SINGLE}),
    "long": (GAPS, {"dtype": "i4", "_FillValue": -9999, **SINGLE}),
    "scaled": (FIELD, {"dtype": "i2", "scale_factor": np.float32(0.5)}),
    "unsigned": (2 * GAPS, {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1}),
    "counts": (GAPS.round(), {"dtype": "i2", "_FillValue": -1}),
    "integers": (FIELD.astype("i4") % 3, {}),
    "mask": (FIELD > 50, {}),
}
FORMATS = {
    "4.nc": {"format": "NETCDF4", "engine": "netcdf4"},
    "4-classic.nc": {"format": "NETCDF4_CLASSIC", "engine": "netcdf4", "unlimited_dims": ["y"]},
    "4-h5netcdf.nc": {"engine": "h5netcdf"},
    "3-classic.nc": {"format": "NETCDF3_CLASSIC", "engine": "scipy"},
    "3-64bit.nc": {"format": "NETCDF3_64BIT", "engine": "netcdf4", "unlimited_dims": ["y"]},
    "2.zarr": {"zarr_format": 2, "consolidated": True},
    "3.zarr": {"zarr_format": 3, "consolidated": True},
}


def write(path, names, options):
    variables = {name: (("y", "x"), VARIABLES[name][0], {"units": "kelvin"}) for name in names}
    dataset = xarray.Dataset(variables, {"y": np.arange(12.0)}, {"title": "a run"})
    encoding = {name: dict(VARIABLES[name][1]) for name in names}
    writer = dataset.to_zarr if path.suffix == ".zarr" else dataset.to_netcdf
    writer(path, encoding=encoding, **options)


def check_saved(path, before):
    engines = {"netcdf4": {}, "h5netcdf": {}}
    if path.suffix == ".zarr":
        engines = {"zarr": {"consolidated": True}}
    for engine, options in engines.items():
        with xarray.open_dataset(path, engine=engine, **options) as after:
            expected = before.assign(packed=before.packed.copy(data=GAPS.round(-1)))
            expected = expected.assign_coords(y=before.y * 2)
            np.testing.assert_array_equal(after.added, GAPS.round(-1)[:5])
            xarray.testing.assert_identical(after.drop_vars("added"), expected)


def write_by_records(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time"), file.createDimension("x", 10)
        file.createVariable("ahead", "f8", ("time", "x"))[:] = FIELD
        file.createVariable("behind", "f8", ("time", "x"), fill_value=-1)[:5] = FIELD[:5]
        file.createVariable("x", "f8", ("time", "x"))[:] = -FIELD
        file["x"].history = np.arange(20000.0)


def check_netcdfs_own_ways(folder):
    on_first(write_by_records, path := folder / "records.nc")
    behind = np.r_[FIELD[:5], np.full((7, 10), np.nan)]
    check(jaxmpi.load(path, sharding("i"), name="behind"), behind)
    check(x := jaxmpi.load(path, sharding("i"), name="x"), -FIELD)
    jaxmpi.save(path, -x, name="x")
    with netCDF4.Dataset(path) as file:
        np.testing.assert_array_equal(file["x"][:], FIELD)
        np.testing.assert_array_equal(file["x"].history, np.arange(20000.0))
    jaxmpi.save(new := folder / "new.nc", x)
    jaxmpi.save(new, x, shape=(7, 10))
    assert xarray.load_dataarray(new).sizes == {"dim_0_7": 7, "dim_1_10": 10}
    on_first(lambda: netCDF4.Dataset(new, "a").close())
    with pytest.raises(TypeError, match="no float16"):
        jaxmpi.save(new, x.astype("f2"))


def main(folder):
    warnings.simplefilter("ignore")  # xarray has its doubts about some of these encodings.
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize()
    for file, options in FORMATS.items():
        on_first(write, one := Path(folder, f"one-{file}"), ["plain"], options)
        check(jaxmpi.load(one, sharding("i")), VARIABLES["plain"][0])

        on_first(write, path := Path(folder, file), VARIABLES, options)
        before = xarray.load_dataset(path)
        for name in VARIABLES:
            for spec in (("i",), (None, "i")):
                check(jaxmpi.load(path, sharding(*spec), name=name), before[name].values)

        # Some of the new values are zero, which no reader may take for missing.
        packed, y = (placed(each, sharding("i")) for each in (GAPS.round(-1), before.y.values * 2))
        if file.startswith("3-"):
            with pytest.raises(ValueError, match="not an HDF5 or netCDF-4"):
                jaxmpi.save(path, packed, name="packed")
            continue
        jaxmpi.save(path, packed, name="packed")
        jaxmpi.save(path, y, name="y")
        jaxmpi.save(path, packed, name="added", shape=(5, 10))
        if path.suffix == ".nc":
            with pytest.raises(ValueError, match="shares its dimensions"):
                jaxmpi.save(path, packed, name="plain", shape=(5, 10))
        on_first(check_saved, path, before)
        check(jaxmpi.load(path, sharding("i"), name="packed"), GAPS.round(-1))
    check_netcdfs_own_ways(Path(folder))
    report()


if __name__ == "__main__":
    main(*sys.argv[1:])
