"""The tricks that speed up whole programs, each against NumPy. Arguments: devices, and checks.

The numbers are small and whole, so that sums are exact in any order.
"""

import itertools

from common import RANK, P, check, check_sum, jax, jitted, lax, np, report, set_mesh, spread, sys
from jax.sharding import AxisType, Mesh, NamedSharding

import jaxmpi
from jaxmpi import _native

random = np.random.default_rng(0)


def small(*shape):
    return random.integers(-1, 2, shape).astype(np.float32)


def place(array, mesh, *axes):
    sharding = NamedSharding(mesh, P(*axes))
    return jax.make_array_from_callback(array.shape, sharding, lambda at: array[at].copy())


def line(**options):
    return Mesh(np.array(jax.devices()), ("i",), **options)


def moved(function, *arguments):
    """The bytes of one call, after one that compiles the program."""
    counts = []
    for _ in range(2):
        jax.block_until_ready(function(*arguments))
        counts.append(sum(path["bytes"] for path in jaxmpi.info()["traffic"].values()))
    return counts[1] - counts[0]


def gradients_are_not_transposed():
    x, w = small(4 * jax.device_count(), 24), small(24, 40)
    for kind in [AxisType.Auto] + [AxisType.Explicit] * jax.config.jax_use_shardy_partitioner:
        mesh = line(axis_types=(kind,))
        with set_mesh(mesh):
            step = jax.jit(lambda w, x: w - jax.grad(lambda w: ((x @ w) ** 2).sum())(w))
            arguments = place(w, mesh), place(x, mesh, "i")
            lowered = step.lower(*arguments)
            assert " transpose(" not in lowered.compile().as_text()
            assert "stablehlo.transpose" in lowered.as_text()
            check(step(*arguments), w - 2 * x.T @ (x @ w))


def any_transposed_product_keeps_its_values():
    mesh, n = line(), jax.device_count()
    a, b = small(3, 3, n, 3), small(n, 3, 3)
    orders = list(itertools.permutations(range(4)))

    @jax.jit
    def transposed(a, b):
        results = []
        for order in orders:
            precision = ("highest", "default")
            product = lax.dot_general(a, b, (((2,), (0,)), ((1,), (2,))), precision)
            results.append(product.transpose(order))
        return [*results, product]

    results = transposed(place(a, mesh, None, None, "i"), place(b, mesh, "i"))
    product = np.einsum("pbkq,krb->bpqr", a, b)
    for got, order in zip(results, [*orders, range(4)], strict=True):
        check(got, product.transpose(order))


def block_of(total, index, n):
    return lax.dynamic_slice_in_dim(total, index * (len(total) // n), len(total) // n)


def sliced_sums_move_less():
    n = jax.device_count()
    for devices, dtype in ((jax.devices(), np.float32), (jax.devices()[::-1], np.int32)):
        x = small(n * n, 50_000).astype(dtype)
        total, given = x.reshape(n, n, -1).sum(0, dtype), spread(x, devices)
        own = jitted(lambda v: block_of(lax.psum(v * 2, "i"), lax.axis_index("i"), n), devices)
        check(own(given), 2 * total)
        scatter = jitted(lambda v: lax.psum_scatter(v, "i", tiled=True), devices)
        assert moved(own, given) == moved(scatter, given)


def other_slices_get_the_whole_sum():
    n = jax.device_count()
    x = small(n * n, 50_000)
    total = x.reshape(n, n, -1).sum(0)

    def sliced(use):
        return jitted(lambda v: use(lax.psum(v, "i"), lax.axis_index("i"), v))(spread(x))

    check(sliced(lambda s, i, _: block_of(s, n - 1 - i, n)), total[::-1])
    check(sliced(lambda s, i, _: block_of(s, i, n) + s.max()), total + total.max())
    check(sliced(lambda s, i, _: lax.dynamic_slice_in_dim(s, i, 1, 1).T), total[:, :n].T)
    # A second sum of the same length, of which all read the first block.
    both = sliced(lambda s, i, v: block_of(s, i, n) + lax.psum(2 * v, "i")[:1])
    check(both, total + 2 * total[0])
    # Only one rank's version of the program reads it all.
    extra = (lambda s: s.min()) if RANK == 0 else (lambda s: total.min())
    check(sliced(lambda s, i, _: block_of(s, i, n) + extra(s)), total + total.min())


def sharded_weights_on_a_grid():
    devices = np.array(jax.devices()).reshape(2, -1)
    x, w, counts = small(4 * devices.size, 120), small(120, 600), []
    for grid, axes in itertools.product((devices, devices.T), ("ab", "ba")):
        mesh = Mesh(grid, ("a", "b"))
        for spec in (P(axes[0]), P(tuple(axes)), P(None, axes[0]), P(*axes)):
            descend = jax.jit(
                lambda w, x: w - jax.grad(lambda w: ((x @ w) ** 2).sum())(w),
                out_shardings=NamedSharding(mesh, spec),
            )
            arguments = place(w, mesh, *spec), place(x, mesh, axes[0])
            check(descend(*arguments), w - 2 * x.T @ (x @ w))
            counts.append(moved(descend, *arguments))
    return counts


def freed_programs_leave_nothing_behind():
    n = jax.device_count()
    for width in (3, 4, 3, 5, 4, 3):
        x, y = small(n, width), small(n, 9 - width)
        sums = jitted(lambda v: (lax.psum(v[0], "i"), lax.pmax(v[1], "i")))
        for _ in range(3):
            got = sums((spread(x), spread(y)))
            check(got[0], x.sum(0)), check(got[1], y.max(0))
        del sums
        jax.clear_caches()


def _train(width, prints=False):
    """The layers have one shape, so that only the values can show a mix-up."""
    mesh = line()
    weights = [small(width, width) * (random.random((width, width)) < 0.05) for _ in range(4)]

    @jax.jit
    def gradients(weights, x):
        def loss(weights):
            y = x
            for w in weights:
                y = y @ w
            return (y * x).sum()

        if prints:
            jax.debug.callback(lambda: None)
        return jax.value_and_grad(loss)(weights)[1]

    placed, runs = [place(w, mesh) for w in weights], []
    for turn in range(6):  # Several runs are under way at once.
        x = small(16 * mesh.size, width)
        runs.append((x, gradients(placed, place(x, mesh, "i"))))
        if turn == 2:
            check_sum()
    for x, got in runs:
        inputs, back = list(itertools.accumulate(weights[:-1], np.matmul, initial=x)), x
        for layer in reversed(range(4)):
            check(got[layer], inputs[layer].T @ back)
            back = back @ weights[layer].T


def gradients_travel_early():
    _train(128)
    assert _native.arrays_sent_early() == 6 * 4 * jax.local_device_count()  # In the first run too.


def gradients_travel_early_in_a_scan():
    mesh, before = line(), _native.arrays_sent_early()
    a, b, batches = small(128, 128), small(128, 128), small(3, 16 * mesh.size, 128)

    @jax.jit
    def summed(weights, batches):
        def add(sums, x):
            gradients = jax.grad(lambda w: (x @ w[0] @ w[1] * x).sum())(weights)
            return jax.tree.map(lax.add, sums, gradients), None

        return lax.scan(add, weights, batches)[0]

    got = summed([place(a, mesh), place(b, mesh)], place(batches, mesh, None, "i"))
    check(got[0], a + sum(x.T @ x @ b.T for x in batches))
    check(got[1], b + sum((x @ a).T @ x for x in batches))
    assert _native.arrays_sent_early() - before == 3 * 2 * jax.local_device_count()


def gathered_weights_travel_ahead():
    mesh, before = line(), _native.arrays_sent_early()
    weights, x = [small(144, 144) for _ in range(3)], small(8 * mesh.size, 144)

    def layers(given):
        x, weights = given
        for w in weights:
            x = x @ lax.all_gather(w, "i", tiled=True)
        return x

    program = jitted(layers)
    for _ in range(3):
        check(program((spread(x), list(map(spread, weights)))), x @ np.linalg.multi_dot(weights))
    assert _native.arrays_sent_early() - before == 3 * 2 * jax.local_device_count()


def weights_travel_beside_lapack():
    mesh, before = line(), _native.arrays_sent_early()
    w, diagonal = small(144, 144), np.tile(4 * np.eye(144, dtype="f4"), (mesh.size, 1))

    def product(given):
        return jax.numpy.linalg.cholesky(given[0]) @ lax.all_gather(given[1], "i", tiled=True)

    check(jitted(product)((spread(diagonal), spread(w))), np.tile(2 * w, (mesh.size, 1)))
    assert _native.arrays_sent_early() - before == jax.local_device_count()


def one_rank_cannot_send_early():
    before = _native.arrays_sent_early()
    _train(136, prints=RANK == 1)
    assert _native.arrays_sent_early() == before


jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
jax.distributed.initialize()
report(**{name: globals()[name]() for name in sys.argv[2:]})
