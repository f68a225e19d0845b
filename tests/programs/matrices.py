"""Dense linear algebra on one sharded matrix, against LAPACK on one device.

Arguments: `all` or `some`, the matrix's order, and its type.
It needs the knob `sharded_bytes` at 1.
"""

import concurrent.futures
import sys

import jax
import jax.numpy as jnp
import jax.scipy.linalg as linalg
import numpy as np
from common import report
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

random = np.random.default_rng(0)
calls = []


def noise(shape, dtype):
    real, imaginary = random.standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def definite(order, dtype, condition):
    q = np.linalg.qr(noise((order, order), np.result_type(dtype, float)))[0]
    matrix = q * np.geomspace(1, 1 / condition, order) @ q.conj().T
    return ((matrix + matrix.conj().T) / 2).astype(dtype)


def compiled(function, arrays, spec):
    """It returns whole arrays."""
    mesh = Mesh(np.array(jax.devices()), "i")
    whole, split = NamedSharding(mesh, P()), NamedSharding(mesh, spec)
    placed = [jax.make_array_from_callback(a.shape, whole, a.__getitem__) for a in arrays]

    def sharded(first, *others):
        return function(lax.with_sharding_constraint(first, split), *others)

    program = jax.jit(sharded, out_shardings=whole).lower(*placed).compile()
    calls.append("jaxmpi_scalapack" in program.as_text())
    return lambda *others: jax.tree.map(np.asarray, program(*(others or placed))), placed


def both(function, *arrays, spec=None):
    spec = spec or [P("i"), P(None, "i"), P()][len(calls) % 3]
    alone = jax.tree.map(np.asarray, jax.jit(function)(*arrays))
    return compiled(function, arrays, spec)[0](), alone


def residuals(order, dtype, every=1):
    is_double = np.finfo(dtype).bits == 64
    a = definite(order, dtype, 1e12 if is_double else 1e4)
    general, wide, thin = random.permutation(a), noise(a.shape, dtype), noise((order, 1), dtype)
    norm, identity, ones = np.linalg.norm, np.eye(order), np.ones_like(a)

    def of_solution(matrix, b):
        return lambda x: norm(matrix @ x - b) / norm(x)

    def of_eigh(a):
        def residual(pair):
            w, v = pair
            return norm(a @ v - v * w) / norm(a) + norm(v.conj().T @ v - identity) / order**0.5

        return residual

    def by_cholesky(a, b):
        return linalg.cho_solve(linalg.cho_factor(a), b)

    cases = (
        (jnp.linalg.cholesky, [a], lambda c: norm(c @ c.conj().T - a)),
        (by_cholesky, [a, thin], of_solution(a, thin)),
        (by_cholesky, [a, wide], of_solution(a, wide)),
        (linalg.lu, [general], lambda plu: norm(plu[0] @ plu[1] @ plu[2] - general)),
        (jnp.linalg.solve, [general, thin], of_solution(general, thin)),
        (jnp.linalg.inv, [general], of_solution(general, identity)),
        (jnp.linalg.eigh, [a], of_eigh(a)),
        (jnp.linalg.eigh, [ones], of_eigh(ones)),
    )
    for function, arrays, residual in cases[::every]:
        ours, lapack = map(residual, both(function, *arrays))
        assert ours <= 10 * lapack, (function, dtype, ours, lapack)


def agree(function, *arrays, **options):
    for got, want in zip(*map(jax.tree.leaves, both(function, *arrays, **options)), strict=True):
        slack = 1000 * np.finfo(want.dtype).eps * np.abs(np.nan_to_num(want)).max()
        np.testing.assert_allclose(got, want, 0, slack)


def triangles(order, dtype):
    """What lies in the other triangle is never read."""
    a = noise((order, order), dtype) / order + 2 * np.eye(order, dtype=dtype)

    def solves(a, b):
        options = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
        found = []
        for bits in (0b00000, 0b11011, 0b10110, 0b01101):
            how = {name: bool(bits >> 4 - at & 1) for at, name in enumerate(options)}
            triangle = jnp.tril(a) if how["lower"] else jnp.triu(a)
            triangle, side = jnp.where(triangle == 0, jnp.nan, a), b if how["left_side"] else b.T
            found.append(lax.linalg.triangular_solve(triangle, side, **how))
        return found

    for columns, spec in ((2, P("i")), (2, P(None, "i")), (order - 9, P("i"))):
        agree(solves, a, noise((order, columns), dtype), spec=spec)

    def eigenvalues(a):
        above = np.triu(np.full(a.shape, np.nan, dtype), 1)
        return [
            lax.linalg.eigh(a + nans, lower=lower, symmetrize_input=False)[1]
            for lower, nans in ((True, above), (False, above.T))
        ]

    agree(eigenvalues, definite(order, dtype, 10))


def gradients(order, dtype):
    def loss(a, b):
        values, vectors = jnp.linalg.eigh(a)
        root = vectors @ (vectors.conj().T @ b / jnp.sqrt(values))
        solved = jnp.linalg.solve(a, b) + linalg.solve(a, b, assume_a="pos")
        return abs(root + solved).sum() + jnp.linalg.slogdet(a)[1]

    agree(jax.value_and_grad(loss, (0, 1)), definite(order, dtype, 10), noise((order,), dtype))


def normal_equations(order, dtype):
    def step(o, e):
        matrix = o.conj().T @ o + jnp.eye(order, dtype=dtype)
        return lax.cond(e[0] != 0, jnp.linalg.solve, jnp.matmul, matrix, e @ o)

    agree(step, noise((2 * order, order), dtype), noise((2 * order,), dtype), spec=P("i"))


def bad_matrices(order, dtype):
    def finite(a):
        made = jnp.linalg.cholesky(a), jnp.linalg.solve(a, jnp.ones(order, dtype))
        made += jnp.linalg.slogdet(a)[1], *jnp.linalg.eigh(a)
        return [jnp.isfinite(each).all() for each in made]

    good = definite(order, dtype, 10)
    program, (placed,) = compiled(finite, [good], P("i"))
    with_nan, with_infinity, singular = good.copy(), good.copy(), good.copy()
    with_nan[-1, 3], with_infinity[5], singular[7], singular[:, 7] = np.nan, np.inf, 0, 0
    for matrix in (
        good,
        -good,
        0 * good,
        np.eye(order, dtype=dtype),
        with_nan,
        with_infinity,
        singular,
    ):
        given = jax.make_array_from_callback(matrix.shape, placed.sharding, matrix.__getitem__)
        got, want = program(given), jax.jit(finite)(matrix)
        assert got == want, (np.array(got), np.array(want), np.diag(matrix)[:9])


def from_threads(order, dtype):
    a = definite(order, dtype, 10)
    programs = [compiled(f, [a], P("i"))[0] for f in (jnp.linalg.cholesky, jnp.linalg.inv)]
    wants = [program() for program in programs]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        gots = pool.map(lambda program: [program() for _ in range(5)][-1], programs)
    np.testing.assert_array_equal(list(gots), wants)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize()
    which, order, dtype = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    residuals(order, dtype, every=1 if which == "all" else 3)
    others = triangles, gradients, normal_equations, bad_matrices, from_threads
    for check in others * (which == "all"):
        check(order, dtype)
    report(programs=len(calls), by_library=sum(calls))
