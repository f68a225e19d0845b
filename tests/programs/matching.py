"""Ranks that are not in lockstep. The arguments name the cases."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from common import RANK, check, jitted, mapped, report, rows, spread, time
from diverging import OPERATIONS
from jax import lax
from jax.experimental import serialize_executable


def scaled(factor, operation="sum"):
    return jitted(lambda v: OPERATIONS[operation][0](v * factor, jax.device_count()))


def staggered(*tasks, pause=0.15, on_main=False):
    """Runs each in a thread. Each rank starts with another one."""

    def later(place, task):
        time.sleep(pause * ((place + RANK) % len(tasks)))
        task()

    with ThreadPoolExecutor(len(tasks)) as threads:
        futures = [threads.submit(later, *each) for each in list(enumerate(tasks))[on_main:]]
        if on_main:
            later(0, tasks[0])
        for future in futures:
            future.result()


def task(factor, operation, width, early=True, runs=3):
    x = rows(width * jax.device_count())
    program = scaled(factor, operation)
    program = program.lower(spread(x)).compile() if early else program
    want = OPERATIONS[operation][1](x * factor, len(x))
    return lambda: [check(program(spread(x)), want) for _ in range(runs)]


def threads():
    """Small programs run on their own thread, and large ones on XLA's."""
    for operation in ("sum", "gather", "exchange", "shift"):
        for width in (4, 50_000):
            staggered(*(task(factor, operation, width) for factor in (2, 3, 5)), pause=0.05)


def threads_that_compile():
    staggered(task(7, "sum", 9, early=False), task(11, "sum", 9, early=False))
    staggered(*(task(k, "sum", 40_000, early=False) for k in (7, 11)), on_main=True)


def threads_that_start_late():
    """The main thread's program holds XLA's one thread before another thread first uses JAX."""
    first, second = task(31, "sum", 200_000), task(37, "sum", 200_000, early=False)
    staggered(first, second, on_main=True, pause=0.5)


def threads_on_one_rank():
    tasks = [task(13, "sum", 30_000), task(17, "sum", 30_000)]
    staggered(*tasks) if RANK == 1 else [each() for each in tasks]


def threads_that_race():
    staggered(*(task(k, "sum", 9_000 + k % 2, runs=150) for k in range(20, 25)), pause=0)


def threads_in_pmaps():
    """Older releases compile these in a way of their own."""
    x = rows(5)

    def task(factor):
        got = jax.pmap(lambda v: lax.psum(v * factor, "i"), "i")(x[RANK : RANK + 1])
        np.testing.assert_array_equal(np.asarray(got)[0], x.sum(0) * factor)

    staggered(lambda: task(2), lambda: task(3))


def threads_in_one_program():
    x = rows(3000)
    program = jitted(lambda v: lax.psum(lax.pmax(v, "i") + v, "i")).lower(spread(x)).compile()
    want = (x.max(0) + x).sum(0)
    staggered(*[lambda: [check(program(spread(x)), want) for _ in range(100)]] * 3, pause=0)


def threads_in_long_programs():
    """XLA runs parts of these on its threads for computing."""

    def chains(factor):
        def body(v):
            square = v.reshape(128, 128) * factor
            products = [(square + k) @ np.eye(128, dtype="f4") for k in range(12)]
            parts = [
                lax.pmax(each, "i") if k % 2 else lax.psum(each, "i")
                for k, each in enumerate(products)
            ]
            return sum(lax.ppermute(each, "i", ring) for each in parts).reshape(v.shape)

        program = jitted(body).lower(spread(x)).compile()
        want = sum((x * factor + k).max(0) if k % 2 else (x * factor + k).sum(0) for k in range(12))
        return lambda: [check(program(spread(x)), want) for _ in range(3)]

    x, n = rows(128 * 128), jax.device_count()
    ring = [(i, (i + 1) % n) for i in range(n)]
    staggered(*map(chains, range(2, 7)), pause=0.05)


def constants_differ():
    x, ranks = rows(8, np.int32), np.arange(jax.device_count(), dtype=np.int32)[:, None]
    for step in range(1, 5):  # One rank's constant is another's of the step before.
        check(scaled(step + RANK)(spread(x)), (x * (step + ranks)).sum(0, np.int32))
    for _ in range(2):
        check(mapped(lambda v: lax.pmax(v - RANK, "i"), x), (x - ranks).max(0))


def constants_differ_in_a_thread():
    x, ranks = rows(7), np.arange(jax.device_count(), dtype=np.float32)[:, None]
    results = []
    thread = threading.Thread(target=lambda: results.append(scaled(RANK + 2)(spread(x))))
    thread.start()
    thread.join()
    check(results[0], (x * (ranks + 2)).sum(0))


def rewritten_on_some_ranks():
    n = jax.device_count()
    x = rows(n * 4096, jnp.bfloat16)
    for name, (operation, oracle) in OPERATIONS.items():

        def body(v, operation=operation):
            if RANK == 0:
                jax.debug.callback(lambda _: None, v.sum())
            return operation(v, n)

        body.__name__ = name
        check(mapped(body, x), oracle(x.astype("f4"), n).astype(x.dtype))
    # XLA drops the factor on rank 0 alone.
    got = mapped(lambda v: lax.psum(v.astype("f4") * (1 + RANK), "i").astype(v.dtype), x)
    check(got, (x.astype("f4") * np.arange(1, n + 1)[:, None]).sum(0).astype(x.dtype))


def combined_on_some_ranks():
    x = rows(6)
    options = {"xla_disable_hlo_passes": "cpu-all-reduce-combiner"} if RANK == 0 else {}
    lowered = jitted(lambda v: lax.psum(v, "i")).lower([spread(x), spread(2 * x)])
    compiled = lowered.compile(options)
    if jax.__version_info__ >= (0, 10, 2):  # The oldest releases never combine.
        assert compiled.as_text().count('"jaxmpi_collective"') == (2 if RANK == 0 else 1)
    for factor, got in enumerate(compiled([spread(x), spread(2 * x)]), 1):
        check(got, factor * x.sum(0))


def loaded_on_one_rank():
    x = rows(6)
    programs = [scaled(factor).lower(spread(x)).compile() for factor in (19, 23)]
    if RANK == 0:
        saved = [pickle.dumps(serialize_executable.serialize(each)) for each in programs]
        programs = [
            serialize_executable.deserialize_and_load(*pickle.loads(each)) for each in saved
        ]
    staggered(
        lambda: check(programs[0](spread(x)), x.sum(0) * 19),
        lambda: check(programs[1](spread(x)), x.sum(0) * 23),
    )


def no_collective_on_one_rank():
    x = spread(rows(3))
    if RANK == 0:
        check(x + 1, rows(3) + 1)
    assert x.sum() == rows(3).sum()


def many_runs():
    """More than a launch id can count."""
    x = spread(rows(1))
    program = scaled(29).lower(x).compile()
    for _ in range(66_000):
        result = program(x)
    check(result, rows(1).sum(0) * 29)


if __name__ == "__main__":
    jax.distributed.initialize()
    for name in sys.argv[1:]:
        globals()[name]()
    report()
