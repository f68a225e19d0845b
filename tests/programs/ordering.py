"""What must hold once collectives are calls: their order, and which run each belongs to."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import RANK, check, jitted, report, rows, spread
from jax import lax

WIDTH = 40_000  # XLA runs independent steps of this size in whichever order they are ready.


def total(v):
    return lax.psum(v, "i")


def shifted(v):
    n = jax.device_count()
    return lax.ppermute(v, "i", [(i, (i + 1) % n) for i in range(n)])


def independent_loops_and_branches():
    """Each waits for work that takes another time on each device."""
    x, n = rows(WIDTH), jax.device_count()

    def delayed(v, turn):
        steps = 30 * ((lax.axis_index("i") + turn) % 3)
        return lax.fori_loop(0, steps, lambda _, v: jnp.abs(v), v)

    def parts(v):
        def in_loop(v):
            return lax.fori_loop(0, 2, lambda _, v: shifted(v), v)

        taken = v[0, 0] >= 0
        return [
            shifted(delayed(v + 1, 0)),
            in_loop(delayed(v + 2, 1)),
            lax.cond(taken, shifted, jnp.negative, delayed(v + 3, 2)),
            lax.cond(taken, in_loop, shifted, delayed(v + 4, 0)),
            jax.checkpoint(shifted)(delayed(v + 5, 1)),
            shifted(delayed(v + 6, 2)),
        ]

    program = jitted(parts)
    for _ in range(10):
        for add, (got, shift) in enumerate(
            zip(program(spread(x)), [1, 2, 1, 2, 1, 1], strict=True)
        ):
            check(got, np.roll(x + add + 1, shift % n, 0))


def more_calls_than_share_a_token():
    x = [rows(WIDTH) + add for add in range(130)]
    program = jitted(lambda arrays: list(map(shifted, arrays)))
    for got, given in zip(program(list(map(spread, x))), x, strict=True):
        check(got, np.roll(given, 1, 0))


def collectives_in_every_part_of_a_loop():
    x, n = rows(3), jax.device_count()
    grow = jitted(lambda v: lax.while_loop(lambda v: total(v.sum()) < 500, lambda v: v + 1, v))
    check(grow(spread(x)), x + np.ceil((500 - x.sum()) / x.size).astype("f4"))
    both = jitted(lambda v: lax.while_loop(lambda v: lax.pmax(v[0, 1], "i") < 99, total, v))
    want = x
    while want[:, 1].max() < 99:
        want = np.tile(want.sum(0), (n, 1))
    check(both(spread(x)), want)
    branches = [lambda: jnp.ones((1, 3)), lambda: total(jnp.ones((1, 3))) * 2]
    for index in (0, 1):
        chosen = jitted(lambda v: lax.switch(v[0, 0].astype(int), branches))
        check(chosen(spread(x * 0 + index)), np.float32([1, 2 * n][index]))


def donations_in_loops_and_across_shapes():
    x, y, n = rows(WIDTH), rows(6, np.int32), jax.device_count()
    inner = jitted(
        lambda v: (lax.fori_loop(0, 3, lambda _, v: shifted(v), v[0]), total(v[1]) * 1.0)
    )
    step = jax.jit(inner, donate_argnums=0)
    for _ in range(3):
        given = spread(x), spread(y)
        first, second = step(given)
        assert given[0].is_deleted()
        check(first, np.roll(x, 3 % n, 0))
        check(second, y.sum(0).astype("f4"))
    given = (first, spread(y))
    address = first.addressable_data(0).unsafe_buffer_pointer()
    assert step(given)[0].addressable_data(0).unsafe_buffer_pointer() == address


def donation_beside_a_callback():
    x, seen = rows(5), []

    def body(v):
        jax.debug.callback(seen.append, v)
        return total(v)

    check(jax.jit(jitted(body), donate_argnums=0)(spread(x)), x.sum(0))
    jax.effects_barrier()
    assert len(seen) == jax.local_device_count()


def runs_in_flight_with_failed_calls_between():
    x, step = rows(WIDTH), jitted(lambda v: total(jnp.abs(v)))
    gone = spread(x)
    gone.delete()
    results = []
    for factor in range(80):
        results.append(step(spread(x * factor)))
        if factor % 7 == RANK:
            try:
                step(gone)
            except (RuntimeError, ValueError):
                continue
            raise AssertionError("a deleted array was taken")
    for factor, got in enumerate(results):
        check(got, x.sum(0) * factor)


def one_function_on_two_meshes():
    x, meshes = rows(WIDTH), [jax.devices(), jax.devices()[::-1]]
    programs = [jitted(shifted, devices) for devices in meshes]
    runs = [
        program(spread(x + turn, devices))
        for turn in range(5)
        for program, devices in zip(programs, meshes, strict=True)
    ]
    for at, got in enumerate(runs):
        check(got, np.roll(x + at // 2, 1, 0))


def a_loaded_copy_beside_a_fresh_one():
    """With a loop in it, the copy has another fingerprint, and so JAX numbers its runs apart."""
    from jax.experimental import serialize_executable

    def turns(v):
        return lax.fori_loop(0, 2, lambda _, v: jnp.abs(v) * 0 + total(v), v) * np.float32(
            [1, 1, 1]
        )

    x, n = rows(3), jax.device_count()
    fresh = jitted(turns).lower(spread(x)).compile()
    loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(fresh))
    given = [spread(x + add) for add in range(40)]
    picks = [[fresh, loaded][at % (2 + RANK) == 0] for at in range(40)]
    for add, got in enumerate([program(each) for program, each in zip(picks, given, strict=True)]):
        check(got, (x + add).sum(0) * n)


if __name__ == "__main__":
    jax.distributed.initialize()
    for name in sys.argv[1:]:
        globals()[name]()
    report()
