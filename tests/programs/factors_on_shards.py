"""Factorisations that need no library, against NumPy. Each plan is taken in turn.

Arguments: the names of checks below, joined by commas, and then the types.
It needs the knob `sharded_bytes` at 1.
"""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import report
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from matrices import assert_close, assert_is_svd, noise, random, with_entry

from jaxmpi._jax.operations.sharded import comparison

ALL = "j", "i"  # Not in the mesh's order, so the devices are numbered differently.


def compiled(plan, function, arrays, specs):
    """It takes and returns NumPy's arrays."""
    mesh, taken = Mesh(np.reshape(jax.devices(), (2, -1)), ("i", "j")), []
    whole = NamedSharding(mesh, P())

    def verdict(estimate, _):
        taken.append(estimate.plan.name == plan)
        return taken[-1], "a test says so"

    def placed(arrays):
        return [jax.make_array_from_callback(a.shape, whole, a.__getitem__) for a in arrays]

    def sharded(*arrays):
        shardings = tuple(NamedSharding(mesh, each) for each in specs)
        return function(*lax.with_sharding_constraint(arrays, shardings))

    comparison.verdict = verdict
    program = jax.jit(sharded, out_shardings=whole).lower(*placed(arrays)).compile()
    assert any(taken), plan
    return lambda *others: jax.tree.map(np.asarray, program(*placed(others or arrays)))


def tree(dtype):
    """With over 16 devices the tree has two levels."""
    rows, columns = 13 * jax.device_count() - 3, 6
    a, plan = noise((rows, columns), dtype), "stacking triangles"
    qr = compiled(plan, lambda a: tuple(jnp.linalg.qr(a)), [a], [P(ALL)])
    one_hot = np.eye(columns, dtype=dtype)[random.integers(0, columns, rows)]
    for each in (a, one_hot, np.triu(a), a * (np.arange(rows) > rows - 20)[:, None]):
        assert_close(qr(each), np.linalg.qr(each))

    def svd(a):
        return jnp.linalg.svd(a, full_matrices=False), jnp.linalg.svdvals(a)

    for matrix, spec in ((a, P(ALL)), (a.T, P(None, ALL))):
        program = compiled(plan, svd, [matrix], [spec])
        for each in (matrix, np.ones_like(matrix)):
            thin, values = program(each)
            assert_is_svd(each, *thin)
            assert_is_svd(each, *thin._replace(S=values))


def solved_by_numpy(below, diagonal, above, b):
    diagonals = zip((-1, 0, 1), (below, diagonal, above), strict=True)
    parts = (np.where(np.eye(b.shape[-2], k=at), each[..., None], 0) for at, each in diagonals)
    return np.linalg.solve(sum(parts), b)


def tridiagonal(dtype):
    """Large entries beside the diagonal make it swap rows, also between two devices."""
    order = 4 * jax.device_count() - 6  # The last device has only padding.
    for plan, shape, spec in (
        ("eliminating in turns", (order, 1), P(ALL)),
        ("eliminating in turns", (4, order, 3), P("i", "j")),
        ("splitting the right-hand sides", (order, 25), P(ALL)),
        ("splitting dimension 0", (3, order, 2), P(None, "j", "i")),
    ):
        is_odd = np.arange(order) % 2 == 1
        below, diagonal, above = noise((3, *shape[:-1]), dtype) / 4
        below, above, b = below + 2 * is_odd, above + 2 * ~is_odd, noise(shape, dtype)
        below, above = below.astype(dtype), above.astype(dtype)
        below[..., 0] = above[..., -1] = np.nan  # These are never read.
        first = (0,) * (len(shape) - 2)
        cases = [
            (below, diagonal, above, b),
            (below, 0 * diagonal, above, b),
            (below / 8, diagonal + 2, above / 8, b),
        ]
        bad_cases = [
            (0 * below, with_entry(diagonal, (*first, 9), 0), above, b),
            (0 * below, with_entry(diagonal, (*first, -1), 0), above, b),
            (below, diagonal, above, with_entry(b, (*first, 9, 0), np.nan)),
        ]
        specs = [*[P(*spec[: len(shape) - 1])] * 3, spec]
        solve = compiled(plan, lax.linalg.tridiagonal_solve, cases[0], specs)
        for at, each in enumerate(cases):
            assert_close(solve(*each), solved_by_numpy(*each), f"{plan}, {shape}, case {at}")
        for at, each in enumerate(bad_cases):
            alone = np.asarray(lax.linalg.tridiagonal_solve(*each))
            assert_close(solve(*each), alone, f"{plan}, {shape}, bad case {at}")


def tridiagonal_gradient(dtype):
    order = 4 * jax.device_count()
    below, diagonal, above = noise((3, order), dtype)
    arrays = below, diagonal + 9, above, noise((order, 2), dtype)

    @functools.partial(jax.grad, argnums=(0, 1, 2, 3))
    def gradient(*arrays):
        return abs(lax.linalg.tridiagonal_solve(*arrays)).sum()

    got = compiled("eliminating in turns", gradient, arrays, [P(ALL)] * 4)()
    assert_close(got, jax.tree.map(np.asarray, gradient(*arrays)))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize()
    for dtype in sys.argv[2:]:
        for check in sys.argv[1].split(","):
            globals()[check](dtype)
    report()
