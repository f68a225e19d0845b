"""What the tricks save, and that each can be turned off. It reports what the tests ask about."""

import resource
from concurrent.futures import ThreadPoolExecutor

import bare
import jax
import jax.numpy as jnp
import numpy as np
import observe
from common import RANK, check, jitted, report, rows, set_mesh, spread
from jax import lax

import jaxmpi


def calls():
    return sum(path["calls"] for path in jaxmpi.info()["traffic"].values())


def calls_for_many_arrays():
    arrays = [rows(width) + width for width in range(1, 41)]
    before = calls()
    sums = jitted(lambda v: lax.psum(v, "i"))(list(map(spread, arrays)))
    for got, array in zip(sums, arrays, strict=True):
        check(got, array.sum(0))
    return calls() - before


def place(array):
    return jax.device_put(array, spread(rows(1)).sharding)


def peak_for_placing():
    place(np.arange(2))
    whole = np.arange(1 << 24, dtype=np.int32)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    placed = place(whole).block_until_ready()
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    check(placed, whole)
    return grown * 1024 / whole.nbytes


def is_refused(array):
    try:
        check(place(array), np.asarray(array))
    except AssertionError as error:
        if "passed to device_put is not the same on each process" not in str(error):
            raise
        return True
    return False


def refusals():
    long, square = np.zeros(200_000, np.float32), rows(2)
    long[-1] = RANK
    cases = {
        "last element": long,
        "uncommitted": jnp.full(2, RANK),
        "bfloat16": jnp.full(2, RANK, "bfloat16"),
        "same bfloat16": np.ones(2, jnp.bfloat16),
        "sign of zero": np.float32([0, 0]) * (1 - 2 * RANK),
        "order in memory": np.asfortranarray(square) if RANK else square,
        "strides": rows(4)[:, ::2],
        "booleans": np.array([True, False]),
        "empty": np.zeros((2, 0), np.float32),
    }
    refused = [name for name, array in cases.items() if is_refused(array)]
    with set_mesh(spread(square).sharding.mesh):
        place(square)
    with ThreadPoolExecutor() as pool:  # Ranks may place an array from different threads.
        in_a_thread = pool.submit(is_refused, long).result() if RANK else is_refused(long)
    return refused + ["in a thread"] * in_a_thread


def mebibytes_kept():
    before = bare.resident()
    arrays = [jnp.ones(40 << 20, "int8").block_until_ready() for _ in range(10)]
    del arrays
    return (bare.resident() - before) >> 20


jax.distributed.initialize()
report(
    peak=peak_for_placing(),
    calls=calls_for_many_arrays(),
    refused=refusals(),
    kept=mebibytes_kept(),
    flags=observe.flags_of_a_large_buffer(),
)
