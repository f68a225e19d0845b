"""Checks sums among 70,000 runs, and sums from 300 threads that have ended."""

import threading

import jax
from common import check, jitted, mapped, report, rows, spread
from jax import lax

jax.distributed.initialize()
x, own = spread(rows(1)), jax.local_devices()
total = jitted(lambda v: lax.psum(v, "i"))
for turn in range(70):
    for _ in range(1000):
        result = total(x)
    check(result, rows(1).sum(0))
    local = rows(2, count=2) + turn
    check(mapped(lambda v, k=turn: lax.psum(v * k, "i"), local, own), turn * local.sum(0))
results = []
for _ in range(300):
    thread = threading.Thread(target=lambda: results.append(total(x)))
    thread.start()
    thread.join()
for result in results:
    check(result, rows(1).sum(0))
report()
