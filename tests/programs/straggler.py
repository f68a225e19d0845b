"""Rank 2 is late for each step. In the fourth it "raises", "dies", or waits for the named file."""

import os
import signal
import sys
import time

import jax
from common import RANK, check, report, rows, spread

STEPS, WIDTH, PAUSE = 5, 1 << 17, 0.2


def total_mass(x):
    return x.sum(0)


def odd(x):
    return x[:, 0].max()


def read_input(step):
    fate = sys.argv[1] if step == 3 and sys.argv[1:] else ""
    if fate == "raises":
        raise OSError("no input")
    if fate == "dies":
        time.sleep(2)
        os.kill(os.getpid(), signal.SIGKILL)
    if fate:
        print("stuck", flush=True)
        while not os.access(fate, os.F_OK):
            time.sleep(0.05)
    time.sleep(PAUSE)


if __name__ == "__main__":
    jax.distributed.initialize()
    os.write(1, f"pid {RANK} {os.getpid()}\n".encode())
    odd.__name__ = 'a "b"\n\\c`\x1b'
    x, step = spread(rows(WIDTH)), jax.jit(total_mass)
    check(jax.jit(odd)(x), rows(WIDTH)[:, 0].max())
    for number in range(STEPS):
        if RANK == 2:
            read_input(number)
        check(step(x), rows(WIDTH).sum(0))
    report()
