"""Dense linear algebra on one sharded matrix, against LAPACK on one device.

Arguments: the names of checks below, joined by commas; the matrix's order; and its types.
It needs the knobs `sharded_bytes` and `whole_array_bytes` at 1.
"""

import concurrent.futures
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import jax.scipy.linalg as linalg
import numpy as np
from common import report
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmpi._jax.operations.sharded import comparison, factor_reuse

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
    """It takes and returns NumPy's arrays, and shards the first."""
    mesh = Mesh(np.array(jax.devices()), "i")
    whole, split = NamedSharding(mesh, P()), NamedSharding(mesh, spec)
    rows, columns = arrays[0].shape

    def place(array, sharding):
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def placed(first, *others):
        """JAX takes only arguments that it can split evenly, so the first is padded."""
        padded = np.pad(first, [(0, -size % mesh.size) for size in first.shape])
        return [place(padded, split), *(place(other, whole) for other in others)]

    def sharded(padded, *others):
        return function(lax.with_sharding_constraint(padded[:rows, :columns], split), *others)

    program = jax.jit(sharded, out_shardings=whole).lower(*placed(*arrays)).compile()
    calls.append("jaxmpi_scalapack" in program.as_text())
    return lambda *others: jax.tree.map(np.asarray, program(*placed(*(others or arrays))))


def both(function, *arrays, spec=None):
    spec = spec or [P("i"), P(None, "i")][len(calls) % 2]
    alone = jax.tree.map(np.asarray, jax.jit(function)(*arrays))
    return compiled(function, arrays, spec)(), alone


def residuals(order, dtype):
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
    for function, arrays, residual in cases:
        ours, lapack = map(residual, both(function, *arrays))
        assert ours <= 10 * lapack, (function, dtype, ours, lapack)


def assert_close(gots, wants, note=""):
    """NaNs and infinities must be in the same places."""
    for got, want in zip(*map(jax.tree.leaves, (gots, wants)), strict=True):
        for part in (np.real, np.imag):
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            slack = 1000 * np.finfo(want.dtype).eps * largest if want.dtype.kind in "fc" else 0
            np.testing.assert_allclose(part(got), part(want), 0, slack, err_msg=note)


def agree(function, *arrays, **options):
    assert_close(*both(function, *arrays, **options))


def potrf(a):
    return lax.linalg.cholesky(a, symmetrize_input=False)


def getrf(a):
    return lax.linalg.lu(a)[:2]


def eigh(a):
    return lax.linalg.eigh(a, symmetrize_input=False)


def trsm(a, b):
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=True)


def routines(order, dtype):
    """Each of ScaLAPACK's against SciPy. The large diagonal leaves LU no choice of pivots."""
    import scipy.linalg  # The other checks also run beside a JAX that does not bring it.

    identity, small = np.eye(order, dtype=dtype), noise((order, order), dtype) / order
    a = identity + small + small.conj().T
    general, b = random.permutation(a), noise((order, order - 9), dtype)

    def run(function, *arrays):
        return compiled(function, arrays, P("i"))()

    assert_close(run(potrf, a), scipy.linalg.cholesky(a, lower=True), "potrf")
    assert_close(run(getrf, general), scipy.linalg.lu_factor(general), "getrf")
    assert_close(run(trsm, a, b), scipy.linalg.solve_triangular(a, b, lower=True), "trsm")
    # The vectors themselves may differ, by their signs and within a cluster of eigenvalues.
    vectors, values = run(eigh, a)
    assert_close(values, scipy.linalg.eigvalsh(a), "eigenvalues")
    assert_close(vectors * values @ vectors.conj().T, a, "eigenvectors")
    assert_close(vectors.conj().T @ vectors, identity, "orthogonality")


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


def reused_factors(order, dtype):
    """Solves read a factor where ScaLAPACK has left it, unless something has changed it."""
    a, b = definite(order, dtype, 10), noise((order, 2), dtype)
    general = random.permutation(a)

    def with_factor(a, b):
        lower, upper = linalg.cholesky(a, lower=True), linalg.cholesky(a)
        solve = linalg.solve_triangular
        found = [solve(lower, b, how, lower=True) for how in "NTC"]
        found += [solve(upper, b, how) for how in "NTC"]
        found.append(lax.linalg.triangular_solve(lower, b.T, lower=True))
        return *found, solve(lower, b), solve(jnp.tril(lower, -1), b, 0, True, True), lower

    def with_other_triangles(a, b):
        lu = linalg.lu_factor(a)[0]
        diagonal = linalg.solve_triangular(jnp.tril(lu), b)
        return diagonal, linalg.solve_triangular(jnp.where(a.sum() != 0, 2 * lu, jnp.nan), b)

    with (
        mock.patch.object(factor_reuse, "_pays", return_value=True),
        mock.patch.object(factor_reuse, "_solve", wraps=factor_reuse._solve) as solves,
    ):
        agree(with_other_triangles, general, b)
        assert solves.call_count == 0
        for matrix in (a, -a, with_entry(a, (3, 3), np.nan)):
            agree(lambda a, b: linalg.solve(a, b, assume_a="pos"), matrix, b)
        agree(lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b, trans=1), general, b)
        assert solves.call_count >= 4
        agree(with_factor, a, b)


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


def with_entry(matrix, place, value):
    matrix = matrix.copy()
    matrix[place] = value
    return matrix


def bad_numbers(order, dtype):
    """They reach the same results as on one device, and leave the others as they are there."""
    good, b = definite(order, dtype, 10), noise((order, order - 9), dtype)
    middle, identity = order // 2, np.eye(order, dtype=dtype)
    matrices = {
        "NaN in the last row": with_entry(good, (-1, 3), np.nan),
        "NaN last on the diagonal": with_entry(good, (-1, -1), np.nan),
        "infinity first on the diagonal": with_entry(good, (0, 0), np.inf),
        "a row of infinities": with_entry(good, middle, -np.inf),
        "NaN among zeros": with_entry(identity, (middle, middle), np.nan),
        "infinity among zeros": with_entry(identity, (middle, middle), np.inf),
        "sums overflow": (identity + 1) * (np.finfo(dtype).max / 4),
    }
    zeros = {
        "zero on the diagonal": with_entry(good, (middle, middle), 0),
        "zero among zeros": with_entry(identity, (middle, middle), 0),
    }
    solves = {name: (a, b) for name, a in (matrices | zeros).items()}
    solves["NaN on the right"] = identity, with_entry(b, (middle, 3), np.nan)
    solves["infinity on the right"] = good, with_entry(b, (-1, -1), np.inf)
    solves["zero by zero"] = zeros["zero among zeros"], with_entry(b, middle, 0)

    def from_the_right(a, b):
        options = {"transpose_a": True, "conjugate_a": True, "unit_diagonal": True}
        return lax.linalg.triangular_solve(a.T, b.T, **options)

    squares = {name: (a,) for name, a in matrices.items()}
    # A zero is no bad number for a factorisation. In eigh it leaves the vectors' signs open.
    with_zeros = squares | {name: (a,) for name, a in zeros.items()}
    for function, cases in (
        (potrf, with_zeros),
        (getrf, with_zeros),
        (eigh, squares),
        (trsm, solves),
        (from_the_right, solves),
    ):
        program = compiled(function, cases["NaN in the last row"], P("i"))
        for name, arrays in cases.items():
            want = jax.tree.map(np.asarray, jax.jit(function)(*arrays))
            assert_close(program(*arrays), want, f"{function.__name__}, {dtype}: {name}")


def singular_matrices(order, dtype):
    def finite(a):
        made = jnp.linalg.cholesky(a), jnp.linalg.solve(a, jnp.ones(order, dtype))
        made += jnp.linalg.slogdet(a)[1], *jnp.linalg.eigh(a)
        return [jnp.isfinite(each).all() for each in made]

    good = definite(order, dtype, 10)
    program = compiled(finite, [good], P("i"))
    singular = with_entry(with_entry(good, 7, 0), (slice(None), 7), 0)
    for matrix in (good, -good, 0 * good, np.eye(order, dtype=dtype), singular):
        got, want = program(matrix), jax.jit(finite)(matrix)
        assert got == want, (np.array(got), np.array(want), np.diag(matrix)[:9])


def hard_spectra(order, dtype):
    """jaxmpi's check of the library's eigenvectors must pass them all."""
    good, limits, steps = definite(order, dtype, 10), np.finfo(dtype), np.arange(order)
    falling = np.geomspace(1, limits.eps, order)
    matrices = {
        "ones": np.ones_like(good),
        "zeros on the diagonal": good - np.diag(np.diag(good)),
        "graded": good * falling * falling[:, None],
        "Gaussian kernel": np.exp(-(((steps - steps[:, None]) / 9) ** 2)),
        "Wilkinson's": np.diag(abs(steps - order // 2)) + (abs(steps - steps[:, None]) == 1),
        "tiny": good * (limits.tiny / limits.eps * order),
        "huge": good * (limits.max / 4 / order),
    }
    program = compiled(jnp.linalg.eigvalsh, [good], P("i"))
    for name, matrix in matrices.items():
        matrix = matrix.astype(dtype)
        assert_close(program(matrix), np.asarray(jnp.linalg.eigvalsh(matrix)), name)


def shapes(order):
    """Square, stout, wide, and tall enough for an SVD to start with a QR."""
    return (order, order), (order, order - 9), (order - 20, order), (order, order // 3)


def qr_of_any_shape(order, dtype):
    """The signs are LAPACK's too."""

    def modes(a):
        return tuple(jnp.linalg.qr(a)), tuple(jnp.linalg.qr(a, "complete"))

    for at, shape in enumerate(shapes(order)):
        a = noise(shape, dtype) + np.sqrt(9 * order, dtype=dtype) * np.eye(*shape, dtype=dtype)
        a *= random.choice(np.array([-1, 1], dtype), shape[1])
        got = compiled(modes, [a], [P("i"), P(None, "i")][at % 2])()
        assert_close(got, [np.linalg.qr(a), np.linalg.qr(a, "complete")], f"{shape}, {dtype}")


def assert_is_svd(a, u, values, vh, note=""):
    """Within a few rounding errors, as LAPACK's is. The vectors' signs are open."""
    wide, scale, count = np.result_type(a, float), abs(a).max() or 1, len(values)
    a, values = a.astype(wide) / scale, values.astype(float) / scale
    want, u, vh = np.linalg.svd(a, compute_uv=False), u.astype(wide), vh.astype(wide)
    slack = 10 * np.sqrt(max(a.shape)) * np.finfo(scale if want[0] else "f4").eps
    np.testing.assert_allclose(values, want, 0, slack * want[0], err_msg=note)
    np.testing.assert_allclose(
        u[:, :count] * values @ vh[:count], a, 0, slack * want[0], err_msg=note
    )
    for vectors in (u, vh.T):
        identity = np.eye(vectors.shape[1])
        np.testing.assert_allclose(vectors.conj().T @ vectors, identity, 0, slack, err_msg=note)


def svd_of_any_shape(order, dtype):
    def modes(a):
        return jnp.linalg.svd(a), jnp.linalg.svd(a, full_matrices=False), jnp.linalg.svdvals(a)

    for at, shape in enumerate(shapes(order)):
        a = noise(shape, dtype)
        full, thin, values = compiled(modes, [a], [P("i"), P(None, "i")][at % 2])()
        for each in (full, thin, thin._replace(S=values)):
            assert_is_svd(a, *each, f"{shape}, {dtype}")


def hard_matrices(order, dtype):
    good, limits, steps = noise((order, order), dtype), np.finfo(dtype), np.arange(order)
    falling = np.geomspace(1, limits.eps**2, order)
    matrices = {
        "zeros": 0 * good,
        "ones": np.ones_like(good),
        "identity": np.eye(order),
        "unitary": np.linalg.qr(good)[0],
        "of rank 5": good[:, :5] @ good[:5],
        "columns of zeros": good * (steps % 3 > 0),
        "ill-conditioned": random.permutation(definite(order, dtype, 1 / limits.eps)),
        "graded": good * falling,
        "shift": np.eye(order, k=1),
        "glued": np.diag(1.0 + steps % 7) + np.diag(np.where(steps[1:] % 7, 1, 9 * limits.eps), 1),
        "tiny": good * (limits.tiny / limits.eps**2),
        "large": good * (limits.max * limits.eps / 16 / order),
        "huge": good * (limits.max / 16 / order),
    }
    return {name: each.astype(dtype) for name, each in matrices.items()}


def hard_qr_and_svd(order, dtype):
    good = noise((order, order), dtype)
    svd = compiled(jnp.linalg.svd, [good], P("i"))
    qr = compiled(lambda a: tuple(jnp.linalg.qr(a)), [good], P("i"))
    for name, a in hard_matrices(order, dtype).items():
        assert_is_svd(a, *svd(a), name)
        q, r = qr(a)
        if name == "huge":  # LAPACK itself loses digits there.
            assert_close((q, r), tuple(map(np.asarray, jnp.linalg.qr(a))), name)
        else:
            slack = 10 * np.sqrt(order) * np.finfo(dtype).eps
            assert abs(q @ r - a).max() <= slack * np.linalg.norm(a, 2), name
            assert_close(q.conj().T @ q, np.eye(order, dtype=dtype), name)
    for bad in (np.nan, np.inf):
        assert all(np.isnan(each).all() for each in svd(with_entry(good, (-1, 3), bad)))


def qr_of_bad_numbers(order, dtype):
    for shape in shapes(order)[1:3]:
        good = noise(shape, dtype)
        qr = compiled(lambda a: tuple(jnp.linalg.qr(a)), [good], P("i"))
        for place, bad in (((-1, 30), np.nan), ((2, -1), np.nan), ((9, 9), np.inf)):
            a = with_entry(good, place, bad)
            assert_close(qr(a), jax.tree.map(np.asarray, jnp.linalg.qr(a)), f"{bad} at {place}")


def least_squares(order, dtype):
    def loss(a, b):
        q, r = jnp.linalg.qr(a)
        return abs(jnp.linalg.lstsq(a, b)[0]).sum() + (b @ q).real.sum() + jnp.sin(r.real).sum()

    for shape in (order, order // 2), (order // 2, order):
        a, b = noise(shape, dtype), noise(shape[:1], dtype)
        repeated = with_entry(with_entry(a, 0, a[1]), (slice(None), 0), 0)  # So its rank is lower.
        solve = compiled(lambda a, b: jnp.linalg.lstsq(a, b, 1e-5)[0], [a, b], P("i"))
        for each in (a, repeated):
            assert_close(solve(each, b), np.linalg.lstsq(each, b, 1e-5)[0])
        agree(jax.grad(loss, (0, 1)), a + 9 * np.eye(*shape, dtype=dtype), b)


def from_threads(order, dtype):
    a = definite(order, dtype, 10)
    programs = [compiled(f, [a], P("i")) for f in (jnp.linalg.cholesky, jnp.linalg.inv)]
    wants = [program() for program in programs]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        gots = pool.map(lambda program: [program() for _ in range(5)][-1], programs)
    np.testing.assert_array_equal(list(gots), wants)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize()
    # These matrices are too small for any plan to pay. So each is taken, and ScaLAPACK's first.
    comparison.verdict = lambda *_: (True, "a test wants it")
    comparison.seconds_to_spare = lambda estimate: estimate.plan.needs_scalapack
    for dtype in sys.argv[3:]:
        for check in sys.argv[1].split(","):
            globals()[check](int(sys.argv[2]), dtype)
    report(programs=len(calls), by_library=sum(calls))
