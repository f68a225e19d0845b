"""Saves an array to the given .npy file and loads it, without initialize()."""

import sys

import numpy as np
from common import report, rows, spread

import jaxmpi

jaxmpi.save(sys.argv[1], u := spread(rows(5)))
np.testing.assert_array_equal(jaxmpi.gather(jaxmpi.load(sys.argv[1], u.sharding)), u)
assert not {"h5py", "zarr"} & set(sys.modules)
report()
