"""Writes scripts whose ranks differ, by mistake or on purpose. They are text, as lines matter.

In a piece, `a` and `b` are two arrays of the script and `A` and `B` their whole values in NumPy. It
may leave a new array in `c` and `C`. `ODD` is true on the one rank that differs, which is `ROOT`.
programs/pieces.py has the other names.
"""

import random
import re
import textwrap

ALIKE = [
    "C = data(); c = build(C)",
    "c, C = a * 3, A * 3",
    "c, C = a - b, A - B",
    "c, C = both(a)[1], A + 1",
    "c, C = centred(a), A - A.max()",
    "c, C = shifted(a), np.roll(A, 1, 0)",
    "same(a.sum(), A.sum())",
    "same(summed(a), A.sum(0))",
]

HARMLESS = {
    "built in two arms": """
        C = data()
        if ODD:
            c = spread(C)
        else:
            c = build(C)
        same(c.sum(), C.sum())
    """,
    "built under two ifs": """
        C = data()
        if ODD: c = spread(C)
        if not ODD: c = spread(C)
        if ODD: same((c * 2).sum(), 2 * C.sum())
        if not ODD: same((c * 2).sum(), 2 * C.sum())
    """,
    "a default that one rank replaces": """
        C = data()
        default = c = spread(C)
        if ODD: c = spread(C)
        same(c.sum(), C.sum())
    """,
    "built once more": """
        C = data()
        for _ in range(1 + ODD): c = spread(C)
        same(summed(c), C.sum(0))
    """,
    "built by each in turn": """
        Cs = [data() for _ in range(N)]
        cs = [spread(C) if r == RANK else spread(+C) for r, C in enumerate(Cs)]
        for c, C in zip(cs, Cs): same(c.sum(), C.sum())
    """,
    "a dictionary filled in another order": """
        Cs = {k: data() for k in "xyz"}
        cs = {k: spread(Cs[k]) for k in sorted(Cs, reverse=ODD)}
        loss = lambda t: (t["x"] - t["z"] * t["y"]).sum()
        same(jax.jit(loss)(cs), loss(Cs))
        same(cs["x"].sum(), Cs["x"].sum())
    """,
    "restored by coroutines": """
        Cs = [data(), data()]
        async def restore(k):
            await asyncio.sleep(0.01 * (k == ODD))
            return spread(Cs[k])
        async def restore_all(): return await asyncio.gather(restore(0), restore(1))
        for c, C in zip(asyncio.run(restore_all()), Cs): same(c.sum(), C.sum())
    """,
    "loaded by workers": """
        Cs = [data() for _ in range(4)]
        def load(k):
            time.sleep(0.01 * ((k + ODD) % 3))
            return spread(Cs[k])
        with ThreadPool(2) as pool: cs = pool.map(load, range(4), 1)
        for c, C in zip(cs, Cs): same(c.sum(), C.sum())
    """,
    "an extra array": """
        if ODD: extra = spread(A), a * 3, both(b)
        C = data(); c = spread(C)
        same((c * 3).sum(), 3 * C.sum())
    """,
    "rebuilt from its shards": """
        c, C = centred(a), A - A.max()
        if ODD: c = rebuilt(c)
        same(c.sum(), C.sum())
    """,
    "copied on one rank": """
        c, C = centred(a), A - A.max()
        if ODD: c = c + 0
        same(c.sum(), C.sum())
    """,
    "one step on another line": """
        c, C = a, A
        for step in range(4):
            if ODD and step == 1:
                c = both(c)[1]
            else:
                c = both(c)[1]
            C = C + 1
            same(c.max(), C.max())
    """,
    "a long chain from two arms": """
        C = data()
        c = spread(C) if ODD else spread(C)
        for _ in range(80): c, C = c + 1, C + 1
        same(c.sum(), C.sum())
    """,
    "the same code in two arms": """
        if ODD:
            total = jax.jit(lambda v: v.sum())(a)
        else:
            total = jax.jit(lambda v: v.sum())(a)
        same(total, A.sum())
    """,
    "the root goes first": """
        def barrier(): same(gathered(0), [0] * N)
        if not ODD: barrier()
        time.sleep(0.01)
        if ODD: barrier()
    """,
    "a sender and its receivers": """
        def send():
            if ODD: return gathered(RANK)
        def receive():
            if not ODD: return gathered(RANK)
        sent = send()
        received = receive()
        same(sent if ODD else received, range(N))
    """,
    "other constants": "same(scaled(2 + ODD)(a), 2 * A.sum(0) + A[ROOT])",
    "other constants in two arms": """
        for _ in range(2):
            if ODD:
                same(scaled(5)(a), 4 * A.sum(0) + A[ROOT])
            else:
                same(scaled(4)(a), 4 * A.sum(0) + A[ROOT])
    """,
    "other constants under a timer": """
        def step(): return scaled(6 + ODD)(a)
        same(timed(step) if ODD else step(), 6 * A.sum(0) + A[ROOT])
    """,
    "a constant that only one rank changes": """
        step = jax.jit(lambda v, k: jitted(lambda v: lax.psum(v * k, "i"))(v), static_argnums=1)
        for k in (0, 1, 2, 1): same(step(a, 2 + k * ODD), 2 * A.sum(0) + k * A[ROOT])
    """,
    "a version only for its cost": """
        step = jax.jit(lambda v, k: (v * k).sum(), static_argnums=1)
        if ODD: step.lower(a, 2).compile().cost_analysis()
        same(step(a, 2 + ODD), 2 * A.sum() + A[ROOT].sum())
    """,
    "a key of its own": """
        key = jax.random.key(7 * ODD)
        noise = lambda key: jax.random.randint(key, (1, WIDTH), 0, 9)
        got = jitted(lambda v: lax.psum(v + noise(key), "i"))(a)
        own = np.asarray(noise(jax.random.key(7)) + (N - 1) * noise(jax.random.key(0)))
        same(got, A.sum(0) + own)
    """,
    "a weak type": """
        same(jax.jit(lambda v, k: (v * k).sum())(a, 2 if ODD else np.int32(2)), 2 * A.sum())
    """,
    "cleared caches": """
        for _ in range(2):
            same(summed(a), A.sum(0))
            if ODD: summed.clear_cache()
    """,
    "collectives of constants": """
        def own(v):
            k = jnp.full((1, N), 1 + 4 * ODD)
            parts = lax.psum(k, "i"), lax.pmax(k, "i"), lax.all_gather(k, "i").sum(0)
            parts += lax.all_to_all(k, "i", 1, 1, tiled=True).sum(), lax.psum_scatter(k[0], "i")
            return v + sum(part.max() for part in parts)
        same(jitted(own)(a), A + 4 * (N + 4) + 5)
    """,
    "a factor of zero": """
        same(scaled(int(ODD))(a), A[ROOT])
        same(jax.jit(lambda v: (v * int(ODD)).sum())(a), A[ROOT].sum())
        same(jax.jit(lambda v: jnp.where(ODD, v, 1).sum())(a), A[ROOT].sum() + (N - 1) * WIDTH)
        same(jax.jit(lambda v: (v * 0 + ODD).sum())(a), WIDTH)
    """,
    "a print beside a product": """
        def product(v, w):
            p = v.astype("f4").T @ w.astype("f4")
            if ODD: jax.debug.callback(lambda _: None, p.max())
            return p.T
        same(jax.jit(product)(a % 7, b % 5), (B % 5).T @ (A % 7))
    """,
    "a print of a transposed product": """
        def product(v, w):
            p = v.astype("f4").T @ w.astype("f4")
            if ODD: jax.debug.callback(lambda _: None, p.T)
            return p
        same(jax.jit(product)(a % 7, b % 5), (A % 7).T @ (B % 5))
    """,
    "compiled ahead, with a callback": """
        def step(v, w):
            if ODD: jax.debug.callback(lambda: None)
            return (v - w).sum()
        same(jax.jit(step).lower(a, b).compile()(a, b), (A - B).sum())
    """,
    "a thread on one rank": """
        def step(): same(scaled(2 + ODD)(a), 2 * A.sum(0) + A[ROOT])
        in_threads(step) if ODD else step()
    """,
    "threads that gather": """
        def gather(k):
            time.sleep(0.1 * (k == ODD))
            same(gathered(k), [k] * N)
        in_threads(lambda: gather(0), lambda: gather(1))
    """,
    "a thread beside the main one": """
        def gather(k):
            time.sleep(0.1 * (k == ODD))
            same(gathered(k), [k] * N)
        if ODD: in_threads(int)
        thread = threading.Thread(target=gather, args=[0])
        thread.start(); gather(1); thread.join()
    """,
    "a pool that scales one array": """
        step = jax.jit(lambda v, k: (v * k).sum())
        def task(k):
            time.sleep(0.03 * ((k + ODD) % 3))
            same(step(a, k), k * A.sum())
        with ThreadPoolExecutor(5) as pool: list(pool.map(task, range(5)))
    """,
    "workers that take any array": """
        cs = [a + k for k in range(3)]
        def task(k):
            time.sleep(0.03 * ((k + ODD) % 3))
            same(summed(cs[k]), (A + k).sum(0))
        with ThreadPool(3) as pool: pool.map(task, range(3)[:: 1 - 2 * ODD], 1)
    """,
}

# With each, what its error says.
MISTAKES = {
    "another result": (
        """
        error, energy = both(a)
        if ODD: same(error.sum(), 100 * A.sum())
        same(energy.sum(), (A + 1).sum())
        """,
        ["different arrays", "result 1 of run 1 at", "result 2 of run 1 at"],
    ),
    "another array": (
        """
        if ODD: same(a.sum(), A.sum())
        same(b.sum(), B.sum())
        """,
        ["out of step"],
    ),
    "another array in a loop": (
        """
        c, C = a, A
        for _ in range(3):
            same(c.sum(), C.sum())
            c, C = c + 1, C + 1
            if ODD: same((c * c).sum(), (C * C).sum())
        """,
        ["out of step"],
    ),
    "another order": (
        """
        Cs = [data(), data()]
        cs = [build(C) for C in Cs]
        for k in sorted([0, 1], reverse=ODD): same((cs[k] * 2).sum(), 2 * Cs[k].sum())
        """,
        ["different arrays", "those built at"],
    ),
    "another order of dropped arrays": (
        """
        def totals(Cs):
            cs = [spread(C) for C in Cs]
            return {k: summed(cs[k]) for k in sorted([0, 1], reverse=ODD)}
        Cs = [data(), data()]
        for k, total in totals(Cs).items(): same(total, Cs[k].sum(0))
        """,
        ["different arrays"],
    ),
    "another order of multiples": (
        """
        cs = {k: a * k for k in (2, 3)}
        for k in sorted(cs, reverse=ODD): same(cs[k].sum(), k * A.sum())
        """,
        ["different arrays", "run 1 at", "run 2 at"],
    ),
    "swapped arguments": (
        """
        Cs = [data(), data()]
        cs = [spread(C) for C in Cs]
        order = slice(None, None, 1 - 2 * ODD)
        loss = lambda v, w: (v - 2 * w).sum()
        same(jax.jit(loss)(*cs[order]), loss(*Cs[order]))
        """,
        ["different arrays"],
    ),
    "another step": (
        """
        c, C = a, A
        for step in range(50):
            c, C = c + 1, C + 1
            if step % (20 + 20 * ODD) == 19 + 20 * ODD: same(c.sum(), C.sum())
        """,
        ["different arrays"],
    ),
    "an older result": (
        """
        cs, Cs = [a], [A]
        for _ in range(2): cs.append(shifted(cs[-1])); Cs.append(np.roll(Cs[-1], 1, 0))
        same(shifted(cs[1 + ODD]), np.roll(Cs[1 + ODD], 1, 0))
        """,
        ["different arrays"],
    ),
    "other numbers from the host": (
        """
        def log():
            if ODD: same(gathered(1), [1] * N)
        log()
        same(gathered(2), [2] * N)
        """,
        ["out of step", "if jax.process_index() == 0"],
    ),
    "other numbers in a loop": (
        """
        for step in range(3):
            same(gathered(step), [step] * N)
            if ODD and step == 0: same(gathered(9), [9] * N)
        """,
        ["out of step"],
    ),
    "another version": (
        """
        def total(k): same(scaled(k)(a), k * A.sum(0))
        if ODD: total(2)
        total(3)
        """,
        ["two versions of one function"],
    ),
    "another function": (
        """
        for f in [jnp.max, jnp.min][:: 1 - 2 * ODD]: same(f(a), getattr(np, f.__name__)(A))
        """,
        ["out of step"],
    ),
    "a collective that XLA drops": (
        """
        for k in ([0, 2] if ODD else [3, 2]):
            same(jitted(lambda v: lax.psum(v * (1 + k), "i") * k)(a), A.sum(0) * (1 + k) * k)
        """,
        ["had no collective on one of them"],
    ),
    "another branch": (
        """
        arms = lambda v: lax.psum(v * 2, "i"), lambda v: lax.psum(v + 50, "i") + 1
        same(jitted(lambda v: lax.cond(lax.axis_index("i") == ROOT, *arms, v))(a), -1)
        """,
        ["take the same branch"],
    ),
    "another branch of permutes": (
        """
        arms = (lambda v, k=k: lax.ppermute(v * k, "i", RING) + k for k in (2, 3))
        same(jitted(lambda v: lax.cond(lax.axis_index("i") == ROOT, *arms, v))(a), -1, only=ODD)
        """,
        ["take the same branch"],
    ),
    "another branch by an argument": (
        """
        arms = jnp.sum, lambda v: (v * v).sum() + 1
        same(jax.jit(lambda v, p: lax.cond(p, *arms, v))(a, ODD), -1)
        """,
        ["take the same branch"],
    ),
    "another trip count": (
        """
        def turns(given):
            v, count = given
            v = lax.fori_loop(0, count[0], lambda _, v: lax.psum(v, "i") + 1, v)
            return lax.psum(v * 3, "i")
        same(jitted(turns)((a, spread(np.int32(1 + (np.arange(N) == ROOT))))), -1)
        """,
        ["go round a loop equally often"],
    ),
    "a product that one rank returns too": (
        """
        def product(v, w):
            p = v.astype("f4").T @ w.astype("f4")
            return p.T, p if ODD else jnp.zeros_like(p)
        same(jax.jit(product)(a % 7, b % 5)[0], (B % 5).T @ (A % 7))
        """,
        ["would send a product transposed"],
    ),
}


def write(seed, pieces, ranks):
    """A script of these pieces, with others around them that all ranks run alike."""
    choose = random.Random(seed)
    lines = [
        "from pieces import *",
        "def main():",
        f"    ODD, ROOT, N = start({seed}, {choose.randrange(ranks)})",
    ]
    count = 0
    filler = lambda: choose.choices(ALIKE, k=choose.randint(0, 2))  # noqa: E731
    for piece in [
        *[ALIKE[0]] * 2,
        *(each for given in pieces for each in [*filler(), given]),
        *filler(),
        ALIKE[-1],
    ]:
        a, b = choose.sample(range(max(count, 2)), 2)
        names = {"a": f"v{a}", "b": f"v{b}", "c": f"v{count}"}
        names |= {name.upper(): value.upper() for name, value in names.items()}
        text = re.sub(
            r"\b[abcABC]\b", lambda name, names=names: names[name[0]], textwrap.dedent(piece)
        )
        lines += textwrap.indent(text.strip("\n"), "    ").rstrip().splitlines()
        count += bool(re.search(r"\bc\b", piece))
    return "\n".join([*lines, "main()", ""])


def harmless(seed, ranks):
    return write(seed, random.Random(seed).sample(list(HARMLESS.values()), 3), ranks)


def mistaken(seed, ranks):
    """Harmless differences come before the mistake, and must not hide it."""
    mistake, _ = list(MISTAKES.values())[seed % len(MISTAKES)]
    before = random.Random(seed).sample(list(HARMLESS.values()), seed // len(MISTAKES) % 3)
    return write(seed, [*before, f"say('mistake')\n{textwrap.dedent(mistake).strip()}"], ranks)
