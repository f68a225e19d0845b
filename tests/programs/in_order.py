"""Correct scripts that pairing refuses, and that pass with `pairing=order` as they do on gloo."""

import sys
import threading

import jax
import numpy as np
from common import RANK, check, jitted, report, rows, spread
from jax import lax


def total(v):
    return lax.psum(v, "i")


def functions_of_different_names():
    def first(v):
        return total(v)

    def second(v):
        return total(v * 1)

    check(jitted(second if RANK else first)(spread(rows(3))), rows(3).sum(0))


def different_global_shapes():
    got = jitted(lambda v: total(v.sum(keepdims=True)))(spread(np.ones_like(rows(2 + RANK))))
    widths = [2 + device.process_index for device in jax.devices()]
    check(got, np.float32(sum(widths)))


def other_constants_on_other_lines():
    scaled = jitted(lambda v: total(v * (RANK + 1)))
    x = rows(3)
    if RANK == 0:
        got = scaled(spread(x))
    if RANK != 0:
        got = scaled(spread(x))
    check(
        got, sum(row * (each.process_index + 1) for row, each in zip(x, jax.devices(), strict=True))
    )


def of_each_rank(arrays):
    return sum(arrays[each.process_index][at] for at, each in enumerate(jax.devices()))


def each_picks_another_array():
    given = [rows(3) + 10 * rank for rank in range(jax.process_count())]
    arrays = jitted(lambda vs: [v + 0 for v in vs])(list(map(spread, given)))
    check(jitted(total)(arrays[RANK]), of_each_rank(given))


def arrays_built_in_different_orders():
    arrays = {key: spread(rows(3) + key) for key in ([1, 2] if RANK else [2, 1])}
    for key in (1, 2):
        check(jitted(total)(arrays[key]), (rows(3) + key).sum(0))


def different_numbers_of_updates():
    x, step = spread(rows(3)), jitted(lambda v: v + 1)
    for _ in range(1 + 2 * RANK):
        x = step(x)
    given = [rows(3) + 1 + 2 * rank for rank in range(jax.process_count())]
    check(jitted(total)(x), of_each_rank(given))


def many_runs_in_flight():
    step = jitted(total)
    for add, got in enumerate([step(spread(rows(5000) + add)) for add in range(200)]):
        check(got, (rows(5000) + add).sum(0))


def hooks():
    """The functions that a job with pairing wraps."""
    wrapped = threading.Thread.start, jax._src.array.ArrayImpl.__init__
    has_own_call = type(jax.jit(total)).__flags__ & (1 << 11)  # Py_TPFLAGS_HAVE_VECTORCALL
    return sum(hasattr(each, "__wrapped__") for each in wrapped) + (not has_own_call)


if __name__ == "__main__":
    jax.distributed.initialize()
    for name in sys.argv[1:]:
        globals()[name]()
    report(hooks=hooks())
