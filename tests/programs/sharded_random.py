"""Seeded random operations on sharded arrays, against one device.

Arguments: the first seed and the last. It needs six devices, and the knob `sharded_bytes` at 1.
"""

import functools
import math
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from common import report
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi._jax import operations

MESHES = [(2,), (3,), (4,), (5,), (6,), (2, 2), (2, 3), (3, 2), (1, 4)]
FLOATS = ["float32", "float32", "float64"]
NUMBERS = [*FLOATS, "bfloat16", "float16", "int8", "int32", "int64", "uint16", "uint64"]
ALL = [*NUMBERS, "bool", "complex64", "complex128", "float8_e4m3fn", "int4"]


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        shape = self.of(MESHES)
        devices = np.reshape(jax.devices(), (jax.process_count(), -1)).T.ravel()
        devices = self.random.permutation(devices[: math.prod(shape)])
        self.mesh = Mesh(devices.reshape(shape), ("a", "b")[: len(shape)])

    def of(self, choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, least=1):
        """Some are divided by the devices, or by their square."""
        count, rank = self.mesh.size, self.of(range(least, 4))
        sizes = [1, 2, 5, 7, 13, count, 4 * count, 2 * count**2]
        shape = [self.of(sizes) for _ in range(rank)]
        shape[self.of(range(rank))] = self.of([31, 6 * count, 4 * count**2])
        return tuple(shape)

    def array(self, shape, dtype, *, is_odd=False):
        """Small whole numbers, so that there are ties and sums are exact."""
        dtype, spread = jnp.dtype(dtype), self.of([0, 2, 7, 7])
        array = self.random.integers(-spread, spread + 1, shape)
        if jnp.issubdtype(dtype, jnp.complexfloating):
            array = array + 1j * self.random.integers(-2, 3, shape)
        if is_odd and jnp.issubdtype(dtype, jnp.inexact):
            odd = self.random.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-3, 0.1], shape)
            array = np.where(self.random.random(shape) < self.of([0, 0.02, 0.4]), odd, array)
        elif is_odd and dtype.itemsize > 1:
            array *= self.of([1, jnp.iinfo(dtype).max // 16])
        return array.astype(dtype)

    def sharding(self, rank, favourite=None):
        spec = [()] * rank
        for axis in self.random.permutation(self.mesh.axis_names) if rank else ():
            at = self.of([*range(rank), *[favourite or 0] * rank])
            spec[at] += (str(axis),) * (self.random.random() < 0.9)
        return NamedSharding(self.mesh, PartitionSpec(*spec))


def fft(draw):
    name = draw.of(["fftn", "ifftn", "rfftn", "irfftn", "rfftn", "irfftn", "hfft", "ihfft"])
    is_real, shape = name in ("rfftn", "ihfft"), draw.shape()
    x = draw.array(shape, draw.of(FLOATS if is_real else ["complex64", "complex128"]))
    axes = draw.of([range(len(shape)), draw.random.permutation(len(shape))])
    axes = list(map(int, axes))[-draw.of([1, 2, 3, 3]) :]
    sizes = [shape[at] + draw.of([0, 0, 0, 0, 3]) for at in axes]
    if name in ("irfftn", "hfft"):
        sizes[-1] = max(1, 2 * shape[axes[-1]] - draw.of([0, 1, 2]))
    where = {"s": sizes, "axes": axes} if name[-1] == "n" else {"n": sizes[-1], "axis": axes[-1]}
    return functools.partial(getattr(jnp.fft, name), **where), [x], axes[0]


def scan(draw):
    function = draw.of([lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp])
    exact = ["int8", "int32", "uint64", "complex64"]
    types = {lax.cumsum: FLOATS + exact, lax.cumprod: FLOATS + exact[:3], lax.cumlogsumexp: FLOATS}
    dtype, is_odd = draw.of(types.get(function, NUMBERS)), function not in types
    x = draw.array(draw.shape(), dtype, is_odd=is_odd)
    x = 1 + x / 64 if function is lax.cumprod and dtype in FLOATS else x
    axis = draw.of(range(x.ndim))
    return functools.partial(function, axis=axis, reverse=draw.of([False, True])), [x], axis


def sort(draw):
    shape = draw.shape()
    axis = draw.of([int(np.argmax(shape)), draw.of(range(len(shape)))])
    x, y = (draw.array(shape, draw.of(ALL), is_odd=True) for _ in "xy")
    descending = draw.of([False, True])
    real = draw.array(shape, draw.of(FLOATS), is_odd=draw.of([False, True]))
    distinct = draw.random.permuted(np.arange(real.size, dtype=real.dtype)).reshape(shape)
    function, arrays = draw.of(
        [
            (lambda x: jnp.sort(x, axis, descending=descending), [x]),
            (lambda x: jnp.argsort(x, axis, descending=descending), [x]),
            (lambda x, y: lax.sort_key_val(x, y, axis), [x, y]),
            (lambda x, y, z: lax.sort((x, y, z), axis, num_keys=2), [x, y, real]),
            (lambda x: jnp.quantile(x, jnp.array([0, 0.25, 0.5]), axis), [distinct]),  # Not stable.
        ]
    )
    return function, arrays, axis


def top_k(draw):
    shape = tuple(sorted(draw.shape()))
    x = draw.array(shape, draw.of([*NUMBERS, "bool"]), is_odd=True)
    k = draw.of([1, 2, shape[-1] // 3, shape[-1] - 1])
    return lambda x: lax.top_k(x, k), [x], x.ndim - 1


def indices_into(draw, size, shape):
    dtype = draw.of(["int32", "int32", "int64", "uint32", "int16", "uint64"])
    low, high = draw.of([(0, size), (0, size), (0, 2), (-size - 3, size + 3), (size - 1, size)])
    return draw.random.integers(low, high, shape).astype(dtype)


def access(draw):
    """An array, indices, a function that makes a subscript of them, and the indexed axis."""
    x = draw.array(draw.shape(), draw.of(ALL))
    # Repeated indices keep their order if the first axis is long enough to be split.
    axis, shape = int(np.argmax(x.shape)), sorted(draw.shape()[-2:], reverse=True)
    i, j = (indices_into(draw, size, shape) for size in (x.shape[axis], x.shape[-1]))
    head = (slice(None),) * axis
    subscripts = [lambda i, j: (*head, i)]
    if axis < x.ndim - 1:
        subscripts += [
            lambda i, j: (*head, i, ..., j),
            lambda i, j: (*head, i, ..., slice(-2, None)),
        ]
    return x, [i, j], draw.of(subscripts), axis


def gather(draw):
    x, indices, subscript, axis = access(draw)
    mode = draw.of(["clip", "fill"])
    if draw.random.random() < 0.25:
        along = indices_into(draw, x.shape[axis], x.shape)
        return lambda x, i: jnp.take_along_axis(x, i, axis, mode=mode), [x, along], axis
    return lambda x, *ij: x.at[subscript(*ij)].get(mode=mode, fill_value=1), [x, *indices], axis


def scatter(draw):
    x, indices, subscript, axis = access(draw)
    names = ["set", "min", "max", "add", "add", "subtract"]
    is_narrow = x.dtype.itemsize < 4 and not jnp.issubdtype(x.dtype, jnp.integer)  # Sums round.
    name, mode = draw.of(names[:3] if is_narrow else names), draw.of(["clip", "drop"])
    shape = jax.eval_shape(lambda x, *ij: x[subscript(*ij)], x, *indices).shape

    def update(x, y, *ij):
        return getattr(x.at[subscript(*ij)], name)(y, mode=mode)

    return update, [x, draw.array(shape, x.dtype), *indices], axis


def pairs(draw):
    x, y = (draw.array((draw.of([6, 24, 31]), 3), "float32") for _ in "xy")
    first = draw.of([lambda x, y: x[:, None] - y[None], lambda x, y: y[None] * x[:, None]])
    return lambda x, y: (first(x, y) * y[None, :, :1]).sum(-1), [x, y], 0


def tall(draw):
    rows, columns = draw.of([61, 12 * draw.mesh.size]), draw.of([1, 3, 5])
    x, y = draw.random.standard_normal((2, rows, columns))
    x = (x + 1j * y).astype("complex128") if draw.of([0, 0, 1]) else x.astype(draw.of(FLOATS))
    function = draw.of(
        [
            jnp.linalg.qr,
            functools.partial(jnp.linalg.qr, mode="r"),
            functools.partial(jnp.linalg.svd, full_matrices=False),
            jnp.linalg.svdvals,
            lambda x: jnp.linalg.lstsq(x, jnp.sin(x[:, 0]))[0],
        ]
    )
    return function, [x], 0


def product(draw):
    shape, dtype = [draw.of([7, 12, 60]) for _ in "ij"], draw.of([*NUMBERS, "complex64"])
    functions = [lambda x, y: x @ x.T, lambda x, y: x @ y.T, lambda x, y: x @ y.reshape(y.T.shape)]
    return draw.of(functions), [draw.array(shape, dtype) for _ in "xy"], 0


def in_a_loop(function):
    return lambda *arrays: lax.scan(lambda c, _: (c, function(*c)), arrays, length=2)[1]


def in_a_branch(function):
    def other(*arrays):
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))

    return lambda *arrays: lax.cond(jnp.all(arrays[-1] == 100), other, function, *arrays)


def batched(function):
    return lambda *arrays: jax.vmap(function)(*(jnp.stack([a, a[::-1]]) for a in arrays))


def with_gradient(function):
    def weights(each):
        if not jnp.issubdtype(each.dtype, jnp.inexact):
            return np.zeros(each.shape, jax.dtypes.float0)
        return (jnp.arange(each.size) % 3).reshape(each.shape).astype(each.dtype)

    def both(*arrays):
        results, back = jax.vjp(function, *arrays)
        gradients = back(jax.tree.map(weights, results))
        return results, [each for each in gradients if each.dtype != jax.dtypes.float0]

    return both


def compare(got, want, is_exact):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    for shard in got.addressable_shards:
        pair = [np.asarray(shard.data), np.asarray(want)[shard.index]]
        if not jnp.issubdtype(got.dtype, jnp.inexact):
            np.testing.assert_array_equal(*pair)
            continue
        a, b = (each.astype(complex) for each in pair)
        scale = np.abs(np.nan_to_num(np.asarray(want).astype(complex), posinf=0, neginf=0))
        slack = 0 if is_exact else 200 * jnp.finfo(got.dtype).eps * scale.max(initial=1)
        np.testing.assert_allclose(a, b, 0, slack)


def run(seed):
    """Whether an operation was replaced."""
    draw, families = Draw(seed), [fft, scan, sort, top_k, gather, scatter, pairs, tall, product]
    family = families[seed % len(families)]
    function, arrays, axis = family(draw)
    is_smooth = all(each.dtype.itemsize >= 4 for each in arrays[:2])
    around = draw.of(
        [None, None, in_a_loop, in_a_branch, batched] + [with_gradient] * 4 * is_smooth
    )
    function = around(function) if around else function
    shardings = [draw.sharding(a.ndim, axis if a.shape == arrays[0].shape else 0) for a in arrays]
    whole = NamedSharding(draw.mesh, PartitionSpec())
    wide = [a.astype("int8") if a.dtype == "int4" else a for a in arrays]  # JAX cannot pass those.
    placed = [jax.make_array_from_callback(a.shape, whole, a.__getitem__) for a in wide]
    edits = []

    def sharded(*given):
        typed = [each.astype(like.dtype) for each, like in zip(given, arrays, strict=True)]
        return function(*lax.with_sharding_constraint(typed, shardings))

    def compiled(edit):
        def watched(module, *more):
            edited = edit(module, *more)
            edits.append(edited is not module)
            return edited

        with mock.patch.object(operations, "on_shards", watched):
            return jax.jit(functools.partial(sharded)).lower(*placed).compile()

    try:
        ours = compiled(operations.on_shards)
        is_even = all(size % draw.mesh.size == 0 for each in arrays for size in each.shape)
        if is_even or not (family is scatter or around is with_gradient):  # Or XLA may abort.
            stock = compiled(lambda module, *_: module).output_shardings
            assert ours.output_shardings == stock, (ours.output_shardings, stock)
        is_exact = family in (sort, top_k, gather, scatter) and around is not with_gradient
        results = ours(*placed), jax.jit(function)(*arrays)
        jax.tree.map(lambda got, want: compare(got, want, is_exact), *results)
    except Exception as error:
        shown = [(a.shape, str(a.dtype), s.spec) for a, s in zip(arrays, shardings, strict=True)]
        error.add_note(f"seed {seed}: {family.__name__}, {around}, {draw.mesh.shape}, {shown}")
        raise
    return family.__name__ if any(edits) else None


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize()
    replaced = list(filter(None, map(run, range(*map(int, sys.argv[1:])))))
    report(replaced={name: replaced.count(name) for name in replaced})
