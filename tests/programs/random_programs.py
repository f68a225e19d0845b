"""Seeded random programs against NumPy. Arguments: devices a process, the first seed, the last.

They put collectives where XLA reuses buffers: in loops and branches, beside updates in place, and
between donated inputs and outputs.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import check, report
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def exchanged(x, split, concat):
    blocks = [np.split(each, len(x), split) for each in x]
    return np.stack([np.concatenate(row, concat) for row in zip(*blocks, strict=True)])


def updated(x, y):
    x = x.copy()
    x[..., 1, :] = y[..., -1, :]
    return x


def everywhere(x, like):
    return np.broadcast_to(x, like.shape)


def steps(n):
    """Each takes two square arrays and gives a new first: on one device, and on all in NumPy."""
    ring = [(i, (i + 1) % n) for i in range(n)]

    def exchange(split, concat):
        return (
            lambda a, _: lax.all_to_all(a, "i", split, concat, tiled=True).reshape(a.shape),
            lambda a, _: exchanged(a, split, concat).reshape(a.shape),
        )

    collectives = [exchange(0, 0)] * 4 + [exchange(0, 1), exchange(1, 0), exchange(1, 1)]
    collectives += [
        (lambda a, _: lax.psum(a, "i"), lambda a, _: everywhere(a.sum(0), a)),
        (lambda a, _: lax.pmax(a, "i"), lambda a, _: everywhere(a.max(0), a)),
        (lambda a, _: lax.ppermute(a, "i", ring), lambda a, _: np.roll(a, 1, 0)),
        (lambda a, _: lax.ppermute(a, "i", ring), lambda a, _: np.roll(a, 1, 0)),
        (
            lambda a, _: lax.all_gather(lax.psum_scatter(a, "i", tiled=True), "i", tiled=True),
            lambda a, _: everywhere(a.sum(0), a),
        ),
        (
            lambda a, _: lax.all_gather(a[: len(a) // n], "i", tiled=True),
            lambda a, _: everywhere(np.concatenate(a[:, : a.shape[1] // n]), a),
        ),
    ]
    others = [
        (lambda _, b: b, lambda _, b: b),
        (lambda a, _: a.T, lambda a, _: a.swapaxes(1, 2)),
        (lambda a, b: a - b, lambda a, b: a - b),
        (lambda a, b: a.at[1].set(b[-1]), updated),
        (lambda a, b: b.at[1].set(a[-1]), lambda a, b: updated(b, a)),
        (lambda a, b: a.at[jnp.array([1])].set(b[-1:]), updated),
        (lambda a, _: jnp.roll(a, len(a) // n, 0), lambda a, _: np.roll(a, a.shape[1] // n, 1)),
        (lambda a, _: a @ jnp.eye(len(a), dtype=a.dtype), lambda a, _: a),
    ]
    return collectives + others


def run(plan, which, a, b, note=lambda x: x):
    for step, swaps in plan:
        a = note(step[which](a, b))
        a, b = (b, a) if swaps else (a, b)
    return a, b


def play(seed):
    random, n = np.random.default_rng(seed), jax.device_count()
    known = steps(n)
    dtype = jnp.dtype(random.choice(["bfloat16", "bfloat16", "float32", "int8"]))
    side, repeats = n * int(random.choice([2, 12, 48])), int(random.integers(1, 4))
    plan = [
        (known[random.integers(len(known))], random.random() < 0.5)
        for _ in range(random.integers(1, 5))
    ]
    inputs = random.integers(-2, 3, (2, n, side, side))
    seen, want = [], inputs
    for _ in range(repeats):
        want = run(plan, 1, *want, note=lambda x: seen.append(x) or x)
    if np.abs(seen).max() > 127:  # Some type would round or wrap.
        return
    form = random.choice(["straight", "loop", "loop", "branch"])

    def body(_, pair):
        if form == "branch":
            return lax.cond(pair[0][0, 0] == pair[0][0, 0], lambda p: run(plan, 0, *p), tuple, pair)
        return run(plan, 0, *pair)

    def program(a, b):
        pair = lax.fori_loop(0, repeats, body, (a[0], b[0]), unroll=form == "straight")
        return pair[0][None], pair[1][None]

    mesh, spec = Mesh(np.array(jax.devices()), "i"), PartitionSpec("i")
    compiled = jax.jit(
        jax.shard_map(program, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False),
        donate_argnums=[each for each in (0, 1) if random.random() < 0.5],
    )
    arrays = [
        jax.make_array_from_callback(x.shape, NamedSharding(mesh, spec), x.__getitem__).copy()
        for x in inputs.astype(dtype)
    ]
    try:
        for got, expected in zip(compiled(*arrays), want, strict=True):
            check(got, expected.astype(dtype))
    except AssertionError as error:
        raise AssertionError(f"seed {seed}") from error


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
    jax.distributed.initialize()
    for seed in range(int(sys.argv[2]), int(sys.argv[3]) + 1):
        play(seed)
    report()
