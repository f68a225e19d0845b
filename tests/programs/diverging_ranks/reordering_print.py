"""Rank 0 prints a value, which changes the order of two permutes in its program."""

import jax
from common import RANK, check, mapped
from energies import start
from jax import lax

x = start()


def halos(v):
    u, w = v + 1, v * 3
    if RANK == 0:
        jax.debug.print("{}", w[0, 0])
    return [lax.ppermute(each, "i", [(0, 1), (1, 0)]) for each in (u, w)]


for got, want in zip(mapped(halos, x), (x + 1, x * 3), strict=True):
    check(got, want[::-1])
