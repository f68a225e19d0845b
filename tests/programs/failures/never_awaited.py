"""Rank 0 drops the result of a long computation on the devices named, and ends its script."""

import sys

import jax
from common import RANK, mapped, report, rows
from jax import lax

jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize()


def slow(v):
    steps = 300 * (v[0, 0] == first)
    square = lax.fori_loop(0, steps, lambda _, m: jax.numpy.sin(m @ m), v.reshape(700, 700))
    return lax.psum(square.reshape(1, -1), "i")


devices = {"all": jax.devices(), "odd": jax.devices()[1::2]}[sys.argv[1]]
x = rows(490_000, count=len(devices))
first = x[0, 0]
assert first not in x[1:, 0]
result = mapped(slow, x, devices)
if RANK != 0:
    result.block_until_ready()
del result
report()
