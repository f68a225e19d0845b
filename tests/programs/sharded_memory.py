"""No device holds a whole array, and the values are those of one device. It needs eight devices.

Arguments: the names of cases, or none for all.
"""

import functools
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import report
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

N = 1 << 17
ALL, SLABS, PENCILS, LAST = ("a", "b"), P(("a", "b")), P("a", "b"), P(None, None, ("a", "b"))
random = np.random.default_rng(0)
LINE, CUBE = random.random(N, np.float32), random.random((64, 64, 32), np.float32)
ORDER, BODIES = random.permutation(N).astype(np.int32), random.random((512, 3), np.float32)
TALL, SQUARE = LINE.reshape(-1, 8), random.random((512, 512), np.float32)


def filtered(u):
    return jnp.fft.irfftn(jnp.fft.rfftn(u) / (1 + jnp.arange(u.shape[-1] // 2 + 1)))


def gradient(function):
    return jax.grad(lambda *arrays: jnp.sum(jnp.sin(function(*arrays))))


kernel = jax.vmap(jax.vmap(jnp.hypot, (None, 0)), (0, None))


def forces(x):
    distance = x[None] - x[:, None]
    return (x[None, :, :1] * distance / (1 + (distance**2).sum(-1, keepdims=True))).sum(1)


def relaxed(u):
    inner = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return u.at[1:-1, 1:-1].set(inner / 4).at[:2].set(u[-4:-2])


def resampled(x):
    """As a particle filter does. The weights are integers, so that their sums are exact."""
    totals = jnp.cumsum((x[:, 0] * 8).astype(int))
    return x[jnp.searchsorted(totals, jnp.arange(len(x)) * (totals[-1] // len(x)))].var(0)


def frames(x):
    frame = functools.partial(lax.dynamic_slice_in_dim, x, slice_size=64)
    return abs(jnp.fft.rfft(jax.vmap(frame)(jnp.arange(0, len(x) - 64, 48)))).mean(0)


def recurrence(rows):
    return lax.scan(lambda state, row: (jnp.tanh(state / 2 + row), None), rows[0], rows)[0]


def sinkhorn(x):
    """A library computes its table of costs anew wherever it needs it, and leaves it to XLA."""

    def table():
        return jax.vmap(jax.vmap(lambda a, b: a @ a + b @ b - 2 * a @ b, (None, 0)), (0, None))(
            x, x
        )

    def step(_, f):
        for axis in (0, 1):
            f = -jax.nn.logsumexp(jnp.expand_dims(f, 1 - axis) - table() / table().mean(), axis)
        return f

    return (lax.fori_loop(0, 3, step, table().min(1)) * table()).mean()


# A function, its arguments, and how they and its large results are split.
CASES = {
    "slabs": (filtered, [CUBE], SLABS),
    "pencils": (filtered, [CUBE], PENCILS),
    "last_axis": (filtered, [CUBE], LAST),
    "fft_gradient": (gradient(filtered), [CUBE], PENCILS),
    "one_line": (filtered, [LINE], SLABS),
    "other_axes": (lambda u: jnp.fft.fft(u, axis=0), [CUBE], SLABS),
    "shifted": (lambda u: jnp.fft.fftshift(jnp.fft.fftn(u)), [CUBE], SLABS),
    "cumsum": (lambda x: jnp.cumsum(x > 0.5), [LINE], SLABS),
    "cumsum_gradient": (gradient(lambda x: jnp.cumsum(x / N)), [LINE], SLABS),
    "cumlogsumexp": (lambda x: lax.cumlogsumexp(x, reverse=True), [LINE], SLABS),
    "sort": (lambda x: jnp.sort(x, descending=True), [LINE], SLABS),
    "equal_keys": (lambda x: jnp.argsort(x > 2), [LINE], SLABS),
    "sort_gradient": (gradient(jnp.sort), [LINE], SLABS),
    "sort_columns": (lambda u: jnp.sort(u, 0), [CUBE], PENCILS),
    "median": (jnp.median, [LINE], SLABS),
    "median_of_all": (jnp.median, [CUBE], SLABS),
    "quantiles": (lambda x: jnp.nanquantile(x, jnp.array([0.1, 0.9])), [LINE], SLABS),
    "top_k": (lambda x: lax.top_k(x, 10)[1], [LINE], SLABS),
    "top_half": (lambda x: lax.top_k(x, N // 2)[1], [LINE], SLABS),
    "top_k_gradient": (gradient(lambda x: lax.top_k(x, 10)[0]), [LINE], SLABS),
    "take": (jnp.take, [LINE, ORDER], SLABS),
    "take_one": (lambda x, i: x[i // N], [LINE, ORDER], SLABS),
    "take_gradient": (gradient(lambda x, i: x[i]), [LINE, ORDER], SLABS),
    "sorted_by": (lambda x, i: x[jnp.argsort(i)], [LINE, ORDER], SLABS),
    "set": (lambda x, i: x.at[i // 2].set(x), [LINE, ORDER], SLABS),
    "max_gradient": (gradient(lambda x, i: x.at[i].max(x / 2)), [LINE, ORDER], SLABS),
    "segment_sum": (lambda x, i: jax.ops.segment_sum(x, i, N), [LINE, ORDER], SLABS),
    "cells": (lambda u, i: u.at[i % 64, i % 61, i % 31].add(1), [CUBE, ORDER], SLABS),
    "pairs": (lambda x: jnp.exp(-((x[:, None] - x[None]) ** 2).sum(-1)).mean(), [BODIES], SLABS),
    "forces": (lambda x: abs(forces(x)).max(), [BODIES], SLABS),
    "forces_gradient": (gradient(forces), [BODIES], SLABS),
    "kernel": (lambda x: kernel(x, x).max(), [BODIES], SLABS),
    "qr": (lambda x: jnp.matmul(*jnp.linalg.qr(x)), [TALL], SLABS),
    "qr_gradient": (gradient(lambda x: jnp.linalg.qr(x)[0]), [TALL], SLABS),
    "svd": (
        lambda x: jnp.linalg.svd(x, full_matrices=False)[0],
        [(TALL - 0.5) * np.arange(1, 9, dtype="f4")],
        SLABS,
    ),
    "lstsq": (lambda x: jnp.linalg.lstsq(x, x[:, 0] ** 2)[0], [TALL], SLABS),
    "gram": (lambda x: x @ x.T, [SQUARE], SLABS),
    "square": (lambda x: x @ x, [SQUARE], SLABS),
    "stencil": (relaxed, [CUBE], PENCILS),
    "stencil_gradient": (gradient(relaxed), [CUBE], PENCILS),
    "red_black": (lambda u: u.at[::2, 1::2].max(u[1::2, ::2]), [CUBE], PENCILS),
    "interior_of_zeros": (lambda x: jnp.zeros(N + 2).at[1:-1].set(x).std(), [LINE], SLABS),
    "appended": (lambda x: jnp.append(x, np.float32(9)).std(), [LINE], SLABS),
    "rolled": (lambda x, i: jnp.roll(x, i[0])[: N // 8], [LINE, ORDER], SLABS),
    "row_gradient": (gradient(lambda u: u[0] + u[u.argmax() % 64]), [CUBE], SLABS),
    "batches": (lambda x: lax.map(jnp.sin, x, batch_size=N // 100).sum(), [LINE], SLABS),
    "scan_gradient": (gradient(recurrence), [TALL], SLABS),
    "applied": (lambda x, i: x.at[i // 2].apply(lambda e: 2 * e + 1), [LINE, ORDER], SLABS),
    "approximate_least": (lambda i: lax.approx_min_k(i[3:] - 9.0, 10)[1], [ORDER], SLABS),
    "approximate_most": (lambda x: lax.approx_max_k(x - 2, 5, 0)[0], [TALL], SLABS),
    "by_columns": (lambda x: x.T.ravel(), [SQUARE], SLABS),
    "resampled": (resampled, [TALL], SLABS),
    "shuffled": (lambda x: jax.random.permutation(jax.random.key(0), x)[::2].std(), [LINE], SLABS),
    "counts": (lambda i: jnp.bincount(i[1:] % 9, length=9), [ORDER], SLABS),
    "frames": (frames, [LINE], SLABS),
    "frames_gradient": (gradient(frames), [LINE], SLABS),
    "prime_length": (lambda x: abs(jnp.fft.fft(x[:32749], norm="ortho")).std(), [LINE], SLABS),
    "cumprod_gradient": (gradient(lambda x: jnp.cumprod(1 + x / 2**14, 0)), [SQUARE], SLABS),
    "symmetric": (lambda x: (x + x.T).std(), [SQUARE], PENCILS),
    "mapped": (jax.vmap(jnp.sort, 1, 1), [LINE.reshape(-1, 2)], SLABS),
    "loop": (lambda u: lax.fori_loop(0, 2, lambda _, u: filtered(u), u), [CUBE], SLABS),
    "branch": (lambda x: lax.cond(x.sum() > 0, jnp.sort, jnp.cumsum, x), [LINE], SLABS),
}


def mesh_of(kind):
    return Mesh(np.reshape(jax.devices(), (4, 2)), ALL, axis_types=(kind,) * 2)


def placed(array, mesh, spec):
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, spec), array.__getitem__)


def check_close(got, want):
    for shard in got.addressable_shards:
        slack = 1e-4 * abs(want).max() * np.issubdtype(want.dtype, np.inexact)
        np.testing.assert_allclose(shard.data, want[shard.index], 0, slack)


def largest_array(compiled):
    """In elements, of those that the compiled program names."""
    shapes = re.findall(r"\b[a-z]+\d*\[([\d,]+)\]", compiled.as_text())
    return max(np.prod([int(size) for size in each.split(",")]) for each in shapes)


def share_of_largest(name):
    """The largest array on a device, over that of the program on one device."""
    function, arrays, spec = CASES[name]
    alone = jax.jit(function).lower(*arrays).compile()
    want, mesh = np.asarray(alone(*arrays)), mesh_of(AxisType.Auto)
    given = [placed(each, mesh, spec) for each in arrays]
    result = NamedSharding(mesh, spec if want.size > 1000 else P())
    compiled = jax.jit(function, out_shardings=result).lower(*given).compile()
    check_close(compiled(*given), want)
    if arrays[0] is BODIES:
        assert "kind = 3" not in compiled.as_text(), "the pairs go through an all-to-all"
    return round(largest_array(compiled) / largest_array(alone), 2)


def share_of_tables():
    """XLA's plan for a device, over that for one that does all."""
    given = BODIES, placed(BODIES, mesh_of(AxisType.Auto), SLABS)
    alone, split = (jax.jit(sinkhorn).lower(each).compile() for each in given)
    check_close(split(given[1]), np.asarray(alone(BODIES)))
    return split.memory_analysis().temp_size_in_bytes / alone.memory_analysis().temp_size_in_bytes


if __name__ == "__main__":
    jax.distributed.initialize()
    shares = {name: share_of_largest(name) for name in sys.argv[1:] or CASES}
    report(shares=shares if sys.argv[1:] else shares | {"tables": share_of_tables()})
