"""Ways in which ranks may differ and still get the right values.

tests/scripts.py copies the bodies into scripts, and says what the parameters are. It matters which
calls share a line.
"""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import jax
import jax.numpy as jnp
import numpy as np
from common import RANK, jitted, spread
from jax import lax
from pieces import (
    WIDTH,
    both,
    build,
    centred,
    data,
    gathered,
    in_threads,
    rebuilt,
    same,
    scaled,
    summed,
    timed,
)


def built_in_two_arms(ODD):
    C = data()
    if ODD:  # noqa: SIM108
        c = spread(C)
    else:
        c = build(C)
    same(c.sum(), C.sum())


def built_under_two_ifs(ODD):
    C = data()
    if ODD:
        c = spread(C)
    if not ODD:
        c = spread(C)
    if ODD:
        same((c * 2).sum(), 2 * C.sum())
    if not ODD:
        same((c * 2).sum(), 2 * C.sum())


def a_default_that_one_rank_replaces(ODD):
    C = data()
    default = c = spread(C)  # noqa: F841
    if ODD:
        c = spread(C)
    same(c.sum(), C.sum())


def built_once_more(ODD):
    C = data()
    for _ in range(1 + ODD):
        c = spread(C)
    same(summed(c), C.sum(0))


def built_by_each_in_turn(N):
    Cs = [data() for _ in range(N)]
    cs = [spread(C) if r == RANK else spread(+C) for r, C in enumerate(Cs)]
    for c, C in zip(cs, Cs, strict=True):
        same(c.sum(), C.sum())


def a_dictionary_filled_in_another_order(ODD):
    Cs = {k: data() for k in "xyz"}
    cs = {k: spread(Cs[k]) for k in sorted(Cs, reverse=ODD)}

    def loss(t):
        return (t["x"] - t["z"] * t["y"]).sum()

    same(jax.jit(loss)(cs), loss(Cs))
    same(cs["x"].sum(), Cs["x"].sum())


def restored_by_coroutines(ODD):
    Cs = [data(), data()]

    async def restore(k):
        await asyncio.sleep(0.01 * (k == ODD))
        return spread(Cs[k])

    async def restore_all():
        return await asyncio.gather(restore(0), restore(1))

    for c, C in zip(asyncio.run(restore_all()), Cs, strict=True):
        same(c.sum(), C.sum())


def loaded_by_workers(ODD):
    Cs = [data() for _ in range(4)]

    def load(k):
        time.sleep(0.01 * ((k + ODD) % 3))
        return spread(Cs[k])

    with ThreadPool(2) as pool:
        cs = pool.map(load, range(4), 1)
    for c, C in zip(cs, Cs, strict=True):
        same(c.sum(), C.sum())


def an_extra_array(a, A, b, ODD):
    if ODD:
        extra = spread(A), a * 3, both(b)  # noqa: F841
    C = data()
    c = spread(C)
    same((c * 3).sum(), 3 * C.sum())


def rebuilt_from_its_shards(a, A, ODD):
    c, C = centred(a), A - A.max()
    if ODD:
        c = rebuilt(c)
    same(c.sum(), C.sum())


def copied_on_one_rank(a, A, ODD):
    c, C = centred(a), A - A.max()
    if ODD:
        c = c + 0
    same(c.sum(), C.sum())


def one_step_on_another_line(a, A, ODD):
    c, C = a, A
    for step in range(4):
        if ODD and step == 1:  # noqa: SIM108
            c = both(c)[1]
        else:
            c = both(c)[1]
        C = C + 1
        same(c.max(), C.max())


def a_long_chain_from_two_arms(ODD):
    C = data()
    c = spread(C) if ODD else spread(C)  # noqa: RUF034
    for _ in range(80):
        c, C = c + 1, C + 1
    same(c.sum(), C.sum())


def the_same_code_in_two_arms(a, A, ODD):
    if ODD:  # noqa: SIM108
        total = jax.jit(lambda v: v.sum())(a)
    else:
        total = jax.jit(lambda v: v.sum())(a)
    same(total, A.sum())


def the_root_goes_first(ODD, N):
    def barrier():
        same(gathered(0), [0] * N)

    if not ODD:
        barrier()
    time.sleep(0.01)
    if ODD:
        barrier()


def a_sender_and_its_receivers(ODD, N):
    def send():
        if ODD:
            return gathered(RANK)

    def receive():
        if not ODD:
            return gathered(RANK)

    sent = send()
    received = receive()
    same(sent if ODD else received, range(N))


def other_constants(a, A, ODD, ROOT):
    same(scaled(2 + ODD)(a), 2 * A.sum(0) + A[ROOT])


def other_constants_in_two_arms(a, A, ODD, ROOT):
    for _ in range(2):
        if ODD:
            same(scaled(5)(a), 4 * A.sum(0) + A[ROOT])
        else:
            same(scaled(4)(a), 4 * A.sum(0) + A[ROOT])


def other_constants_under_a_timer(a, A, ODD, ROOT):
    def step():
        return scaled(6 + ODD)(a)

    same(timed(step) if ODD else step(), 6 * A.sum(0) + A[ROOT])


def a_constant_that_only_one_rank_changes(a, A, ODD, ROOT):
    step = jax.jit(lambda v, k: jitted(lambda v: lax.psum(v * k, "i"))(v), static_argnums=1)
    for k in (0, 1, 2, 1):
        same(step(a, 2 + k * ODD), 2 * A.sum(0) + k * A[ROOT])


def a_version_only_for_its_cost(a, A, ODD, ROOT):
    step = jax.jit(lambda v, k: (v * k).sum(), static_argnums=1)
    if ODD:
        step.lower(a, 2).compile().cost_analysis()
    same(step(a, 2 + ODD), 2 * A.sum() + A[ROOT].sum())


def a_key_of_its_own(a, A, ODD, N):
    key = jax.random.key(7 * ODD)

    def noise(key):
        return jax.random.randint(key, (1, WIDTH), 0, 9)

    got = jitted(lambda v: lax.psum(v + noise(key), "i"))(a)
    own = np.asarray(noise(jax.random.key(7)) + (N - 1) * noise(jax.random.key(0)))
    same(got, A.sum(0) + own)


def a_weak_type(a, A, ODD):
    same(jax.jit(lambda v, k: (v * k).sum())(a, 2 if ODD else np.int32(2)), 2 * A.sum())


def cleared_caches(a, A, ODD):
    for _ in range(2):
        same(summed(a), A.sum(0))
        if ODD:
            summed.clear_cache()


def collectives_of_constants(a, A, ODD, N):
    def own(v):
        k = jnp.full((1, N), 1 + 4 * ODD)
        parts = lax.psum(k, "i"), lax.pmax(k, "i"), lax.all_gather(k, "i").sum(0)
        parts += lax.all_to_all(k, "i", 1, 1, tiled=True).sum(), lax.psum_scatter(k[0], "i")
        return v + sum(part.max() for part in parts)

    same(jitted(own)(a), A + 4 * (N + 4) + 5)


def a_factor_of_zero(a, A, ODD, ROOT, N):
    same(scaled(int(ODD))(a), A[ROOT])
    same(jax.jit(lambda v: (v * int(ODD)).sum())(a), A[ROOT].sum())
    same(jax.jit(lambda v: jnp.where(ODD, v, 1).sum())(a), A[ROOT].sum() + (N - 1) * WIDTH)
    same(jax.jit(lambda v: (v * 0 + ODD).sum())(a), WIDTH)


def a_print_beside_a_product(a, A, b, B, ODD):
    def product(v, w):
        p = v.astype("f4").T @ w.astype("f4")
        if ODD:
            jax.debug.callback(lambda _: None, p.max())
        return p.T

    same(jax.jit(product)(a % 7, b % 5), (B % 5).T @ (A % 7))


def a_print_of_a_transposed_product(a, A, b, B, ODD):
    def product(v, w):
        p = v.astype("f4").T @ w.astype("f4")
        if ODD:
            jax.debug.callback(lambda _: None, p.T)
        return p

    same(jax.jit(product)(a % 7, b % 5), (A % 7).T @ (B % 5))


def compiled_ahead_with_a_callback(a, A, b, B, ODD):
    def step(v, w):
        if ODD:
            jax.debug.callback(lambda: None)
        return (v - w).sum()

    same(jax.jit(step).lower(a, b).compile()(a, b), (A - B).sum())


def a_thread_on_one_rank(a, A, ODD, ROOT):
    def step():
        same(scaled(2 + ODD)(a), 2 * A.sum(0) + A[ROOT])

    in_threads(step) if ODD else step()


def threads_that_gather(ODD, N):
    def gather(k):
        time.sleep(0.1 * (k == ODD))
        same(gathered(k), [k] * N)

    in_threads(lambda: gather(0), lambda: gather(1))


def a_thread_beside_the_main_one(ODD, N):
    def gather(k):
        time.sleep(0.1 * (k == ODD))
        same(gathered(k), [k] * N)

    if ODD:
        in_threads(int)
    thread = threading.Thread(target=gather, args=[0])
    thread.start()
    gather(1)
    thread.join()


def a_pool_that_scales_one_array(a, A, ODD):
    step = jax.jit(lambda v, k: (v * k).sum())

    def task(k):
        time.sleep(0.03 * ((k + ODD) % 3))
        same(step(a, k), k * A.sum())

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(task, range(5)))


def workers_that_take_any_array(a, A, ODD):
    cs = [a + k for k in range(3)]

    def task(k):
        time.sleep(0.03 * ((k + ODD) % 3))
        same(summed(cs[k]), (A + k).sum(0))

    with ThreadPool(3) as pool:
        pool.map(task, range(3)[:: 1 - 2 * ODD], 1)
