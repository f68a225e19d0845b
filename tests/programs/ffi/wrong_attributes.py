"""Calls one of jaxmpi's targets with the wrong attributes that the argument names."""

import sys

import jax
import numpy as np

ATTRIBUTES = {
    "wrong type": {"arrays": np.int32([4])},
    "unknown": {"array": np.int64(4)},
    "empty": {"arrays": np.int64([])},
    "none": {},
}

jax.distributed.initialize()
take = jax.ffi.ffi_call("jaxmpi_take", jax.ShapeDtypeStruct((1,), np.float32))
take(np.float32([1, 2]), np.int32([1]), **ATTRIBUTES[sys.argv[1]]).block_until_ready()
