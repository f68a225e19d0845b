"""Rank 0 alone prints a value that takes a collective to compute."""

import jax
from common import RANK, rows, spread

jax.distributed.initialize()


def step(v):
    if RANK == 0:
        jax.debug.print("loss {}", (v * v).max())
    return v - v.sum()


jax.jit(step)(spread(rows(4))).block_until_ready()
