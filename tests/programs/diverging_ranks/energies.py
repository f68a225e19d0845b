"""The start of the programs beside this file, in which the ranks are still in step."""

import time

import jax
from common import check, rows, spread


@jax.jit
def energy(v):
    return v.sum()


@jax.jit
def log_error(v):
    return (v * v).sum()


def check_energy():
    x = rows(512)
    check(energy(spread(x)), x.sum())


def start():
    jax.distributed.initialize()
    check_energy()
    print("diverging at", time.time())
    return rows(512)
