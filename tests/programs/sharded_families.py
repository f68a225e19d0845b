"""Random cases for each family of sharded operations.

A family gives a function, its arguments, and the axis of the first along which it works.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

MESHES = [(2,), (3,), (4,), (5,), (6,), (2, 2), (2, 3), (3, 2), (1, 4)]
FLOATS = ["float32", "float32", "float64"]
NUMBERS = [*FLOATS, "bfloat16", "float16", "int8", "int32", "int64", "uint16", "uint64"]
ALL = [*NUMBERS, "bool", "complex64", "complex128", "float8_e4m3fn", "int4"]


class Draw:
    """Arrays have up to `most` elements."""

    def __init__(self, seed, most):
        self.random, self.most = np.random.default_rng(seed), most
        self.use_mesh(self.of(MESHES))

    def use_mesh(self, shape):
        devices = np.reshape(jax.devices(), (jax.process_count(), -1)).T.ravel()
        devices = self.random.permutation(devices[: math.prod(shape)])
        self.mesh = Mesh(devices.reshape(shape), ("a", "b")[: len(shape)])

    def of(self, choices):
        return choices[self.random.integers(len(choices))]

    def size(self, least, most):
        """Each order of magnitude is as likely. The devices, or their square, divide most sizes."""
        size = round(math.exp(self.random.uniform(math.log(least), math.log(max(least, most)))))
        step = self.of([1, self.mesh.size, self.mesh.size, self.mesh.size**2])
        return -(-size // step) * step if step <= 2 * size else size

    def shape(self, most=None):
        most = most or self.most
        left, shape = self.size(max(16, most / 4096), most), []
        for _ in range(self.of([0, 1, 2])):
            shape.append(self.size(1, left / 4))
            left = max(2, left / shape[-1])
        return tuple(map(int, self.random.permutation([*shape, self.size(left, left)])))

    def spoiled(self, array, values=(np.nan, np.inf, -np.inf)):
        """One in three gets a bad number or two."""
        array = array.copy()
        for _ in range(self.of([0, 0, 0, 0, 1, 2]) * jnp.issubdtype(array.dtype, jnp.inexact)):
            bad = self.of(values)
            at = self.random.integers(array.size)
            array.flat[at] = complex(bad, bad) if np.iscomplexobj(array) else bad
        return array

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
    return functools.partial(getattr(jnp.fft, name), **where), [draw.spoiled(x, [np.nan])], axes[0]


def scan(draw):
    function = draw.of([lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp])
    exact = ["int8", "int32", "uint64", "complex64"]
    types = {lax.cumsum: FLOATS + exact, lax.cumprod: FLOATS + exact[:3], lax.cumlogsumexp: FLOATS}
    dtype, is_odd = draw.of(types.get(function, NUMBERS)), function not in types
    x = draw.array(draw.shape(min(draw.most, 1 << 14)), dtype, is_odd=is_odd)  # XLA is slow.
    x = 1 + x / 2**14 if function is lax.cumprod and dtype in FLOATS else x
    x = draw.spoiled(x, [np.nan])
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
    k = min(draw.size(1, shape[-1]), shape[-1])
    return lambda x: lax.top_k(x, k), [x], x.ndim - 1


def indices_into(draw, size, shape):
    dtype = draw.of(["int32", "int32", "int64", "uint32", "uint64", *["int16"] * (size < 30_000)])
    low, high = draw.of([(0, size), (0, size), (0, 2), (-size - 3, size + 3), (size - 1, size)])
    return draw.random.integers(low, high, shape).astype(dtype)


def access(draw):
    """An array, indices, a function that makes a subscript of them, and the indexed axis."""
    x = draw.spoiled(draw.array(draw.shape(), draw.of(ALL)))
    # Repeated indices keep their order if the first axis is long enough to be split.
    axis = int(np.argmax(x.shape))
    shape = sorted(draw.shape(draw.most * x.shape[axis] / x.size)[-2:], reverse=True)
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
        width = min(draw.size(1, 16), x.shape[axis])
        frame = functools.partial(lax.dynamic_slice_in_dim, slice_size=width, axis=axis)
        starts = indices[0].ravel()[: max(2, indices[0].size // width)]
        return jax.vmap(frame, (None, 0)), [x, starts], axis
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
    x, y = (draw.array((draw.size(6, draw.most**0.5), 3), "float32") for _ in "xy")
    first = draw.of([lambda x, y: x[:, None] - y[None], lambda x, y: y[None] * x[:, None]])
    return lambda x, y: (first(x, y) * y[None, :, :1]).sum(-1), [draw.spoiled(x), y], 0


def tall(draw):
    columns = draw.of([1, 3, draw.size(2, (draw.most / 16) ** 0.5)])
    rows = draw.size(4 * columns, draw.most / columns)
    x, y = draw.random.standard_normal((2, rows, columns)) * np.linspace(1, 4, columns)
    x = (x + 1j * y).astype("complex128") if draw.of([0, 0, 1]) else x.astype(draw.of(FLOATS))
    qr = draw.of([jnp.linalg.qr, functools.partial(jnp.linalg.qr, mode="r")])
    if draw.of([False, True]):
        return qr, [draw.spoiled(x, [np.nan])], 0

    def through_svd(x):
        u, values, vh = jnp.linalg.svd(x, full_matrices=False)
        return values, u @ vh  # Close singular values leave each of the two ill-defined.

    others = [through_svd, jnp.linalg.svdvals, lambda x: jnp.linalg.lstsq(x, jnp.sin(x[:, 0]))[0]]
    return draw.of(others), [x], 0


def product(draw):
    shape = [draw.size(4, draw.most**0.5) for _ in "ij"]
    dtype = draw.of([*NUMBERS, "complex64"])
    functions = [
        lambda x, y: x @ x.T,
        lambda x, y: x.T @ x,
        lambda x, y: x @ y.T,
        lambda x, y: x @ y.reshape(y.T.shape),
    ]
    return draw.of(functions), [draw.spoiled(draw.array(shape, dtype), [np.nan]) for _ in "xy"], 0


def triangular(draw):
    order, sides = draw.size(4, draw.most**0.5), draw.size(1, draw.most**0.5)
    names = ["left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"]
    options = {name: draw.of([False, True]) for name in names}
    dtype = draw.of([*FLOATS, "complex64"])
    matrix = (np.eye(order) + draw.array((order, order), dtype) / (16 * order)).astype(dtype)
    at = draw.of(range(order))
    matrix[at, at] *= draw.of([1, 1, 1, 0])
    b = draw.array((order, sides) if options["left_side"] else (sides, order), dtype)
    solve = functools.partial(lax.linalg.triangular_solve, **options)
    return solve, [draw.spoiled(matrix, [np.nan]), draw.spoiled(b)], 0


def bounds_in(draw, size):
    """A slice that is not empty: all, all but a few rows, a few rows, or any."""
    few, any = draw.of([1, 1, 2, 5]), sorted(draw.random.choice(size + 1, 2, replace=False))
    near = [(None, None), (few, None), (None, -few), (few, -few), (None, few), (-few, None)]
    start, stop = draw.of([*near, any, any, (any[0], any[0] + few)])
    step = draw.of([1, 1, 1, 1, 2, 3, -1, -2, draw.size(1, size)])
    bounds = slice(start, stop, step) if step > 0 else slice(stop, start, step)
    return bounds if range(size)[bounds] else slice(None)


def window(draw):
    """An array, the axis that is sliced most, a subscript, and a number that it may use."""
    x = draw.array(draw.shape(), draw.of(ALL), is_odd=True)
    axis = int(np.argmax(x.shape))
    parts = [bounds_in(draw, size) for size in x.shape]
    parts = [each if at == axis else draw.of([each, slice(None)]) for at, each in enumerate(parts)]
    at, size = draw.of(range(x.ndim)), x.shape[axis]
    k = np.array(draw.random.integers(-size - 2, size + 2)).astype(draw.of(["i4", "i8", "u4"]))
    others = [lambda k: (*parts[:at], 0, *parts[at + 1 :]), lambda k: (*parts[:axis], k)]
    return x, axis, draw.of([*[lambda k: tuple(parts)] * 4, *others]), k


def block_in(draw, shape, axis):
    """The shape of a block, and a function of a number that gives its corner."""
    block = [min(n, draw.of([n, draw.size(1, n)])) for n in shape]
    block[axis] = draw.of([1, min(shape[axis], draw.size(1, shape[axis])), shape[axis] - 1])
    fixed = [draw.of([None, None, draw.of(range(-n, n + 2))]) for n in shape]

    def corner(k):
        numbers = [e and abs(e) for e in fixed] if k.dtype.kind == "u" else fixed
        return [k if each is None else np.array(each, k.dtype) for each in numbers]

    return block, corner


def read_window(draw):
    x, axis, subscript, k = window(draw)
    block, corner = block_in(draw, x.shape, axis)
    functions = [
        lambda x, k: x[subscript(k)],
        lambda x, k: x[subscript(k)],
        lambda x, k: x.at[subscript(k)].get(mode="fill", fill_value=1),
        lambda x, k: lax.dynamic_slice(x, corner(k), block),
        lambda x, k: lax.dynamic_slice(x, corner(k), block),
        lambda x, k: jnp.roll(x, k.astype(int), axis),
    ]
    return draw.of(functions), [x, k], axis


def write_window(draw):
    x, axis, subscript, k = window(draw)
    block, corner = block_in(draw, x.shape, axis)
    way = draw.of(["at", "at", "at", "update", "pad", "concatenate"])
    if way == "update":
        y = draw.array(block, x.dtype)
        return lambda x, y, k: lax.dynamic_update_slice(x, y, corner(k)), [x, y, k], axis
    if way == "pad":
        ends = [[0, 1, 2, -(n // 3), draw.size(1, 3 * n)] for n in x.shape]
        how = [(draw.of(each), draw.of(each), draw.of([0, 0, 1, 2])) for each in ends]
        return lambda x: lax.pad(x, jnp.ones((), x.dtype), how), [x], axis
    if way == "concatenate":
        y = draw.array((*x.shape[:axis], block[axis], *x.shape[axis + 1 :]), x.dtype)
        order = draw.of([(0, 1), (1, 0), (1, 0, 1), (0, 0)])
        return lambda *both: jnp.concatenate([both[at] for at in order], axis), [x, y], axis
    y = draw.array(jax.eval_shape(lambda x, k: x[subscript(k)], x, k).shape, x.dtype)
    names = ["set", "set", "min", "max", "add", "subtract", "multiply", "apply"]
    name = draw.of(names if x.dtype.name in NUMBERS else names[:2])

    def update(x, y, k):
        given = (lambda each: jnp.maximum(each, 1) * 2) if name == "apply" else y
        return getattr(x.at[subscript(k)], name)(given)

    update.is_smooth = name not in ("apply", "multiply")  # JAX has no gradient for these.
    return update, [x, y, k], axis


def reshape(draw):
    factors = [draw.size(1, draw.most ** (1 / 4)) for _ in range(4)]

    def shape():
        cuts = sorted(draw.random.choice(range(1, 4), draw.of([0, 1, 1, 2]), replace=False))
        order = draw.of([factors, factors, draw.random.permutation(factors)])
        return [int(np.prod(each)) for each in np.split(np.array(order), cuts)]

    x, new = draw.array(shape(), draw.of(ALL)), shape()
    functions = [lambda x: x.reshape(new), lambda x: lax.map(lambda e: e[::-1], x.reshape(*new, 1))]
    return draw.of(functions[: 1 + (new[0] < 100)]), [x], 0


def transition(draw):
    draw.use_mesh(draw.of([(2, 3), (3, 2)]))
    side = 6 * draw.size(1, draw.most**0.5 / 12)
    x = draw.array((side, side, *draw.of([(), (6,), (2,)])), draw.of(ALL))
    return lambda x: jnp.where(x == 1, x.swapaxes(0, 1), x), [x], draw.of(range(x.ndim))


def loop_over_rows(draw):
    """The array is of a size that may count as large, so that it is read in blocks."""
    x = draw.array((draw.size(2048, 4096), draw.of([3, 8])), draw.of(["int32", *FLOATS]))
    reverse, first = draw.of([False, True]), draw.of([-5, 0, 77])

    def scanned(x):
        return lax.scan(
            lambda c, e: (jnp.maximum(c - 1, e[0]), c + e[1]), x[0], (x, -x), reverse=reverse
        )

    def indexed(x):
        def step(at, total):
            return jnp.maximum(
                total - 1, x[at] + lax.dynamic_slice_in_dim(x, len(x) - at, 3).min(0)
            )

        return lax.fori_loop(first, len(x) + 3, step, x[0])

    def walking(x):
        def step(state):
            at, total = state
            return at + 1, jnp.maximum(total - 1, x[2 * at % len(x), 1])

        return lax.while_loop(lambda e: (e[0] < len(x)) & (e[1] < 99), step, (first, x[0, 0]))[1]

    def by_numbers(x):
        return lax.map(lambda at: x[jnp.minimum(at + 1, len(x) - 2)] * 2, jnp.arange(len(x))).max(0)

    def stacking(x):
        return lax.map(lambda row: row * row[::-1], x).max(0)

    walking.is_smooth = False  # JAX has no gradient for a while_loop.
    return draw.of([scanned, indexed, walking, by_numbers, stacking]), [x], 0


def tridiagonal(draw):
    shape = draw.shape()
    shape = (*shape, 1) if len(shape) == 1 or draw.of([0, 0, 1]) else shape
    dtype = draw.of([*FLOATS, "complex64"])
    below, diagonal, above = (draw.array(shape[:-1], dtype) / 16 for _ in range(3))
    b = draw.spoiled(draw.array(shape, dtype), [np.nan])

    def solve(b, *diagonals):
        return lax.linalg.tridiagonal_solve(*diagonals, b)

    return solve, [b, below, diagonal + 2, above], len(shape) - 2


FAMILIES = [fft, scan, sort, top_k, gather, scatter, pairs, tall, product, triangular]
FAMILIES += [read_window, write_window, reshape, transition, loop_over_rows, tridiagonal]
