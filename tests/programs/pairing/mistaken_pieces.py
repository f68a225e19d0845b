"""Ways in which ranks differ by mistake.

tests/scripts.py copies the bodies into scripts, and says what the parameters are. It matters which
calls share a line.
"""

import jax
import jax.numpy as jnp
import numpy as np
from common import jitted, spread
from jax import lax
from pieces import RING, both, build, data, gathered, same, scaled, shifted, summed


def another_result(a, A, ODD):
    error, energy = both(a)
    if ODD:
        same(error.sum(), 100 * A.sum())
    same(energy.sum(), (A + 1).sum())


def another_array(a, A, b, B, ODD):
    if ODD:
        same(a.sum(), A.sum())
    same(b.sum(), B.sum())


def another_array_in_a_loop(a, A, ODD):
    c, C = a, A
    for _ in range(3):
        same(c.sum(), C.sum())
        c, C = c + 1, C + 1
        if ODD:
            same((c * c).sum(), (C * C).sum())


def another_order(ODD):
    Cs = [data(), data()]
    cs = [build(C) for C in Cs]
    for k in sorted([0, 1], reverse=ODD):
        same((cs[k] * 2).sum(), 2 * Cs[k].sum())


def another_order_of_dropped_arrays(ODD):
    def totals(Cs):
        cs = [spread(C) for C in Cs]
        return {k: summed(cs[k]) for k in sorted([0, 1], reverse=ODD)}

    Cs = [data(), data()]
    for k, total in totals(Cs).items():
        same(total, Cs[k].sum(0))


def another_order_of_multiples(a, A, ODD):
    cs = {k: a * k for k in (2, 3)}
    for k in sorted(cs, reverse=ODD):
        same(cs[k].sum(), k * A.sum())


def swapped_arguments(ODD):
    Cs = [data(), data()]
    cs = [spread(C) for C in Cs]
    order = slice(None, None, 1 - 2 * ODD)

    def loss(v, w):
        return (v - 2 * w).sum()

    same(jax.jit(loss)(*cs[order]), loss(*Cs[order]))


def another_step(a, A, ODD):
    c, C = a, A
    for step in range(50):
        c, C = c + 1, C + 1
        if step % (20 + 20 * ODD) == 19 + 20 * ODD:
            same(c.sum(), C.sum())


def an_older_result(a, A, ODD):
    cs, Cs = [a], [A]
    for _ in range(2):
        cs.append(shifted(cs[-1]))
        Cs.append(np.roll(Cs[-1], 1, 0))
    same(shifted(cs[1 + ODD]), np.roll(Cs[1 + ODD], 1, 0))


def other_numbers_from_the_host(ODD, N):
    def log():
        if ODD:
            same(gathered(1), [1] * N)

    log()
    same(gathered(2), [2] * N)


def other_numbers_in_a_loop(ODD, N):
    for step in range(3):
        same(gathered(step), [step] * N)
        if ODD and step == 0:
            same(gathered(9), [9] * N)


def another_version(a, A, ODD):
    def total(k):
        same(scaled(k)(a), k * A.sum(0))

    if ODD:
        total(2)
    total(3)


def another_function(a, A, ODD):
    for f in [jnp.max, jnp.min][:: 1 - 2 * ODD]:
        same(f(a), getattr(np, f.__name__)(A))


def a_collective_that_XLA_drops(a, A, ODD):
    for k in [0, 2] if ODD else [3, 2]:
        same(jitted(lambda v, k=k: lax.psum(v * (1 + k), "i") * k)(a), A.sum(0) * (1 + k) * k)


def another_branch(a, ROOT):
    arms = lambda v: lax.psum(v * 2, "i"), lambda v: lax.psum(v + 50, "i") + 1
    same(jitted(lambda v: lax.cond(lax.axis_index("i") == ROOT, *arms, v))(a), -1)


def another_branch_of_permutes(a, ODD, ROOT):
    arms = (lambda v, k=k: lax.ppermute(v * k, "i", RING) + k for k in (2, 3))
    same(jitted(lambda v: lax.cond(lax.axis_index("i") == ROOT, *arms, v))(a), -1, only=ODD)


def another_branch_by_an_argument(a, ODD):
    arms = jnp.sum, lambda v: (v * v).sum() + 1
    same(jax.jit(lambda v, p: lax.cond(p, *arms, v))(a, ODD), -1)


def another_trip_count(a, ROOT, N):
    def turns(given):
        v, count = given
        v = lax.fori_loop(0, count[0], lambda _, v: lax.psum(v, "i") + 1, v)
        return lax.psum(v * 3, "i")

    same(jitted(turns)((a, spread(np.int32(1 + (np.arange(N) == ROOT))))), -1)


def a_product_that_one_rank_returns_too(a, A, b, B, ODD):
    def product(v, w):
        p = v.astype("f4").T @ w.astype("f4")
        return p.T, p if ODD else jnp.zeros_like(p)

    same(jax.jit(product)(a % 7, b % 5)[0], (B % 5).T @ (A % 7))
