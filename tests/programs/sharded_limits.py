"""Where the sharded operations must not change what a script gets. It needs two ranks or more."""

from unittest import mock

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from common import RANK, check, report, spread
from jax import lax
from jax.sharding import NamedSharding, auto_axes
from jax.sharding import PartitionSpec as P

import jaxmpi
from jaxmpi._jax.operations.sharded import comparison

random = np.random.default_rng(0)


def replicated(array):
    sharding = NamedSharding(spread(np.ones(jax.device_count())).sharding.mesh, P())
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def text_of(function, *arrays, **options):
    return jax.jit(function, **options).lower(*arrays).compile().as_text()


def check_close(got, want):
    for shard in got.addressable_shards:
        np.testing.assert_allclose(shard.data, np.asarray(want)[shard.index], 1e-3, 1e-3)


def a_first_call_under_set_mesh():
    """JAX keeps the traces of its own functions, with the mesh under which they were made."""
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("x",))):
        ones = jnp.ones(1 << 14, out_sharding=P("x"))
        got = auto_axes(jnp.cumsum, out_sharding=P("x"))(ones)
        (places,) = auto_axes(lambda a: jnp.nonzero(a, size=8), out_sharding=P())(ones)
    check(got, np.arange(1, (1 << 14) + 1, dtype=np.float32))
    check(places, np.arange(8, dtype=np.int32))


def a_function_exported_for_any_shape():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, columns"), np.float32)
    exported = jax.export.export(jax.jit(lambda a: (a.T @ a, jnp.sort(a.ravel()))))(shape)
    x = random.random((1 << 13, 8), np.float32)
    product, ordered = exported.call(spread(x))
    check_close(product, x.T @ x)
    check(ordered, np.sort(x.ravel()))
    assert "jaxmpi_counting_sort" in text_of(exported.call, spread(x))


def what_is_replicated_is_each_ranks_own():
    matrix = replicated(np.eye(1024, dtype=np.float32))
    solve = jax.jit(lambda a: jnp.linalg.solve(a + RANK * jnp.eye(1024), jnp.ones(1024)))
    check_close(solve(matrix), np.full(1024, 1 / (1 + RANK)))
    if RANK == 0:
        check(jnp.linalg.cholesky(matrix), np.eye(1024, dtype=np.float32))


def no_collective_is_added():
    line, split = replicated(random.random(1 << 16, np.float32)), spread(np.ones(8)).sharding
    for function in (jnp.sort, jnp.cumsum, lambda x: lax.top_k(x, 1 << 14)[0]):
        assert "jaxmpi_begin" not in text_of(function, line, out_shardings=split)


def an_axis_of_one_device_shards_nothing():
    mesh = jax.sharding.Mesh(np.array(jax.devices())[None], ("one", "all"))
    x = random.random(1 << 16, np.float32)
    placed = jax.make_array_from_callback(x.shape, NamedSharding(mesh, P("one")), x.__getitem__)
    split = NamedSharding(mesh, P("all"))
    assert "jaxmpi_begin" not in text_of(jnp.sort, placed, out_shardings=split)


def a_replicated_sort_beside_a_sharded_one_stays_whole():
    x = random.random(1 << 16, np.float32)
    text = text_of(lambda a, b: (jnp.sort(a) * jnp.sort(2 * b)).sum(), spread(x), replicated(x))
    assert "jaxmpi_counting_sort" in text
    assert "f32[65536]{0} sort(" in text


def what_follows_a_sort_gets_few_collectives():
    def relax(x):
        return lax.fori_loop(0, 100, lambda _, x: x - x.mean() / 2, jnp.sort(x))

    def after_a_recurrence(x):
        sums = lax.fori_loop(1, 100, lambda i, u: u.at[i].add(u[i - 1] / 2), jnp.ones(len(x)))
        return jnp.sort(x) * sums

    def sorting_now_and_then(x):
        def step(i, state):
            ordered = lax.cond(i == 0, lambda: jnp.sort(x), lambda: state[0])
            return ordered, state[1] + ordered[i]

        return lax.fori_loop(0, 100, step, (jnp.zeros(len(x)), 0.0))[1]

    def many_windows(x):
        ordered, first = jnp.sort(x), jnp.argmax(x) % 7
        return sum(lax.dynamic_slice_in_dim(ordered * k, first + k, 9) for k in range(30))

    def calls():
        return jaxmpi.info()["traffic"]["shared_memory"]["calls"]

    x = random.random(1 << 16, np.float32)
    for function in (relax, after_a_recurrence, sorting_now_and_then, many_windows):
        before = calls()
        check_close(jax.jit(function)(spread(x)), jax.jit(function)(x))
        assert 0 < calls() - before < 25, function


def two_meshes_meet():
    x, square = random.random(1 << 16, np.float32), jax.sharding.Mesh([jax.devices()], ("a", "b"))
    other = jax.make_array_from_callback(x.shape, NamedSharding(square, P("b")), x.__getitem__)
    got = jax.jit(lambda a, b, c: jnp.sort(a) * jnp.sort(b) * c)(other, spread(x), 2.0)
    check_close(got, 2 * np.sort(x) ** 2)
    assert got.is_fully_replicated


def an_fft_of_columns_runs():
    """XLA alone fails on it before jax 0.12.2, so it is not left to XLA if no plan pays."""
    x = random.random((96, 96), np.float32).astype(np.complex64)
    columns = NamedSharding(spread(np.ones(8)).sharding.mesh, P(None, "i"))
    gradient = jax.jit(jax.grad(lambda x: abs(jnp.fft.fft2(x)).sum()))
    with mock.patch.object(comparison, "verdict", return_value=(False, "a test says so")):
        got = gradient(jax.make_array_from_callback(x.shape, columns, x.__getitem__))
    check_close(got / 96, gradient(x) / 96)


def small_tables_are_gathered():
    table, at = random.random((64, 32), np.float32), random.integers(0, 64, 1 << 15, np.int32)
    for function in (lambda x, i: x[i], lambda x, i: x.at[i].add(1)):
        assert "jaxmpi_counting_sort" not in text_of(function, spread(table), spread(at))


def updates_are_moved_inside():
    x = np.zeros((8, 3), np.float32)
    update = jax.jit(lambda x, k: lax.dynamic_update_slice_in_dim(x, jnp.ones((1, 3)), k, 0))
    for start, row in ((np.int32(8), 7), (np.int32(-20), 0), (np.uint8(200), 7), (np.int8(3), 3)):
        check(update(spread(x), start), x + (np.arange(8) == row)[:, None])
    past_the_end = jax.jit(lambda x: lax.dynamic_update_slice(x, jnp.ones((1, 3)), (9, 0)))
    check(past_the_end(spread(x)), x + (np.arange(8) == 7)[:, None])
    check(jax.jit(lambda x, k: x[k])(spread(x + np.arange(8, dtype="f4")[:, None]), 9), x[0] + 7)


def each_rank_reads_its_own_rows():
    x = random.random((1 << 10, 1 << 10), np.float32)
    own = slice(RANK * 300, RANK * 300 + 300)
    block = jax.jit(lambda x, k: lax.dynamic_slice_in_dim(x, k, 30))
    assert "f32[1024,1024]" not in text_of(block, spread(x), 0)
    check(block(spread(x), 490 + RANK), x[490 + RANK :][:30])
    check(spread(x)[jnp.int32(RANK * 700)], x[RANK * 700])
    check(spread(x)[own], x[own])


def a_fixed_shift_moves_only_the_halo():
    def traffic():
        return np.array([jaxmpi.info()["traffic"]["shared_memory"][e] for e in ("calls", "bytes")])

    u = random.random((1 << 10, 1 << 10), np.float32)
    for step in (
        lambda u: u.at[1:-1].set(u[2:] + u[:-2]),
        lambda u: u.at[1:-1:2, 3:].add(u[2::2, :-3]),
        lambda u: jnp.concatenate([u[:2], u[:-2]]),
        jax.grad(lambda u: (u.at[1:-1].set(u[2:]) ** 2).sum()),
    ):
        before = traffic()
        check_close(jax.jit(step)(spread(u)), jax.jit(step)(u))
        assert (traffic() - before)[1] <= 16 * u[0].nbytes

    rows = random.integers(0, 9, (5 << 18, 4), np.int32)  # It is large.
    total = jax.jit(lambda rows: lax.scan(lambda c, row: (c // 2 + row, None), rows[0], rows)[0])
    assert "s32[1310720,4]" not in text_of(total, spread(rows))
    before = traffic()
    check(total(spread(rows)), np.asarray(total(rows)))
    assert (traffic() - before)[0] < 200


def uneven_indices_of_any_type():
    def by_lax(at):
        at = lax.with_sharding_constraint(at, spread(np.ones(8)).sharding)[:, None]
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        return lax.scatter_add(jnp.zeros(5, np.int32), at, jnp.ones(7, np.int32), numbers)

    with jax.enable_x64(True):
        for dtype, far in (
            ("i1", -3),
            ("u1", 255),
            ("u4", 2**32 - 1),
            ("i8", 2**32),
            ("u8", 2**63),
        ):
            at = replicated(np.array([0, 1, 1, 4, far, 5, 4], dtype))
            check(jax.jit(by_lax)(at), np.array([1, 2, 0, 0, 2], np.int32))


def bad_numbers_spread_no_further():
    order = 1024
    for lower, trans, at in ((True, 0, -1), (False, 0, 0), (True, 1, 0), (False, 1, -1)):
        solve = jax.jit(jax.scipy.linalg.solve_triangular, static_argnames=("lower", "trans"))
        matrix, b = np.eye(order, dtype=np.float32), np.ones(order, np.float32)
        compiled = solve.lower(spread(matrix), b, lower=lower, trans=trans).compile()
        assert f"f32[{order},{order}]" not in compiled.as_text()
        b[at] = np.nan
        check(compiled(spread(matrix), b), b)
        matrix[at, at], b[at] = 0, 1
        check(compiled(spread(matrix), b), np.where(matrix.diagonal(), b, np.inf))


def qr_has_one_devices_signs():
    rows, columns = 1 << 15, 64
    noise = random.standard_normal((rows, columns), np.float32)
    one_hot = np.eye(columns, dtype=np.float32)[np.arange(rows) * columns // rows]
    with_nan = np.where(
        (np.arange(rows) == 9000)[:, None] & (np.arange(columns) == 60), np.nan, noise
    )
    qr = jax.jit(lambda x: tuple(jnp.linalg.qr(x)), out_shardings=(spread(noise).sharding, None))
    compiled = qr.lower(spread(noise)).compile()
    assert f"f32[{rows},{columns}]" not in compiled.as_text()
    top_of_zeros = noise * (np.arange(rows) >= 100)[:, None]
    triangular = np.triu(noise)
    for matrix in (one_hot, random.permutation(one_hot), top_of_zeros, triangular, with_nan):
        jax.tree.map(check_close, compiled(spread(matrix)), tuple(jnp.linalg.qr(matrix)))


jax.distributed.initialize()
a_first_call_under_set_mesh()
a_function_exported_for_any_shape()
what_is_replicated_is_each_ranks_own()
no_collective_is_added()
an_axis_of_one_device_shards_nothing()
a_replicated_sort_beside_a_sharded_one_stays_whole()
what_follows_a_sort_gets_few_collectives()
two_meshes_meet()
an_fft_of_columns_runs()
small_tables_are_gathered()
updates_are_moved_inside()
each_rank_reads_its_own_rows()
a_fixed_shift_moves_only_the_halo()
uneven_indices_of_any_type()
bad_numbers_spread_no_further()
qr_has_one_devices_signs()
report()
