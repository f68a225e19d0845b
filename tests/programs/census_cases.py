"""JAX's array functions by family, each with large operands that are split along their first axis.

A function that takes an axis gets that one. A word in parentheses tells apart the uses of one
function that compile to different programs. `lax.linalg.cholesky_update` is left out, because JAX
takes minutes to unroll it at this size.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.cluster.vq
import jax.scipy.optimize
import numpy as np
from jax import lax

DEVICES, SIDE = 24, 1536
N = SIDE * SIDE  # A multiple of the square of the devices, as the FFT of one vector needs.


class Operand(NamedTuple):
    """Stands for an argument of the program. All other arguments are constants in it."""

    shape: tuple[int, ...]
    dtype: object = np.float32
    is_sharded: bool = True


class Case(NamedTuple):
    family: str
    function: Callable
    arguments: tuple
    options: dict


def small(*shape, dtype=np.float32):
    return Operand(shape, dtype, is_sharded=False)


X, INTS, BOOLS, COMPLEX = (Operand((N,), each) for each in ("f4", "i4", "bool", "c8"))
ROWS, POINTS, SQUARE = Operand((N // 32, 32)), Operand((N // 3, 3)), Operand((SIDE, SIDE))
ROW_INDICES, PER_ROW = Operand((N // 32,), "i4"), Operand((N // 32,))
CUBE, WIDE, EDGE = Operand((192, 96, 128)), Operand((SIDE // 2, SIDE * 2)), Operand((SIDE,))
IMAGE, SIGNAL = Operand((768, 1, 768, 4)), Operand((N // 4, 1, 4))
INDEX, KEY = small(dtype="i4"), small(2, dtype="u4")

MODULES = {"jnp": jnp, "lax": lax, "jax": jax}
MODULES |= {name: getattr(jax, name) for name in ("scipy", "nn", "random", "image", "ops")}
CASES = {}


def add(family, module, names, *arguments, **options):
    """Functions that take the same arguments."""
    for name in names.split():
        first, *rest = f"{module}.{name}".partition("(")[0].split(".")
        function = functools.reduce(lambda each, at: getattr(each, at, None), rest, MODULES[first])
        if function:  # Another release of JAX may lack it.
            add_call(family, f"{module}.{name}", function, *arguments, **options)


def add_call(family, name, function, *arguments, **options):
    assert name not in CASES, name
    CASES[name] = Case(family, function, arguments, options)


def family(name):
    return functools.partial(add, name), functools.partial(add_call, name)


same, call = family("elementwise")
same(
    "jnp",
    """abs acos acosh angle asin asinh atan atanh cbrt ceil conj copy cos cosh deg2rad exp exp2
    expm1 fabs floor frexp i0 imag iscomplex isfinite isinf isnan isneginf isposinf isreal log log10
    log1p log2 logical_not modf nan_to_num negative ones_like rad2deg real reciprocal rint round
    sign signbit sin sinc sinh spacing sqrt square tan tanh trunc zeros_like""",
    X,
)
same(
    "jnp",
    """add atan2 copysign divide divmod equal float_power floor_divide fmax fmin fmod greater
    heaviside hypot isclose less logaddexp logaddexp2 logical_and logical_or logical_xor maximum
    minimum mod multiply nextafter not_equal power subtract""",
    X,
    X,
)
same("jnp", "bitwise_and bitwise_or bitwise_xor gcd lcm left_shift right_shift", INTS, INTS)
same("jnp", "bitwise_count invert", INTS)
same("jnp", "ldexp", X, INTS)
same("jnp", "clip", X, 0, 1)
same("jnp", "astype", X, np.int32)
same("jnp", "where", BOOLS, X, X)
same("jnp", "select", [BOOLS, BOOLS], [X, X])
same("jnp", "piecewise", X, [BOOLS], [jnp.sin, jnp.cos])
same("jnp", "choose", INTS, [X, X], mode="clip")
same("jnp", "polyval", small(4), X)
same("jnp", "unravel_index", INTS, (SIDE, SIDE))
same("jnp", "ravel_multi_index", (INTS, INTS), (SIDE, SIDE), mode="clip")
same("jnp", "cross linalg.cross", POINTS, POINTS)
same("lax", "erf erfc erf_inv digamma lgamma logistic rsqrt bessel_i0e bessel_i1e stop_gradient", X)
same("lax", "optimization_barrier is_finite", X)
same("lax", "complex igamma igammac rem pow", X, X)
same("lax", "clz population_count", INTS)
same("lax", "bitcast_convert_type convert_element_type", X, np.int32)
same("lax", "reduce_precision", X, 5, 10)
same("lax", "clamp", 0.0, X, 1.0)
same("lax", "select select_n", BOOLS, X, X)
same(
    "nn",
    """celu elu gelu hard_sigmoid hard_silu hard_tanh leaky_relu log1mexp log_sigmoid mish relu
    relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus""",
    X,
)
same("nn", "one_hot", ROW_INDICES, 32)
same(
    "scipy.special",
    """entr erfcx erfinv exp1 expi expit factorial fresnel gamma gammasgn i1 log_ndtr logit ndtr
    ndtri sici spence""",
    X,
)
same("scipy.special", "beta betaln kl_div poch rel_entr xlog1py xlogy zeta", X, X)
same("scipy.special", "betainc hyp1f1", X, X, X)
same("scipy.special", "expn polygamma", 2, X)
same("scipy.special", "multigammaln", X, 3)
same("scipy.special", "bessel_jn", X, v=1, n_iter=4)
same("scipy.stats", "cauchy.cdf expon.logpdf laplace.pdf logistic.sf norm.logpdf norm.ppf", X)
same("scipy.stats", "chi2.logpdf gamma.logpdf poisson.logpmf t.logpdf vonmises.logpdf", X, 2.0)
same("scipy.stats", "beta.logpdf binom.logpmf truncnorm.logpdf uniform.logpdf", X, 0.5, 0.75)

same, call = family("reductions")
same(
    "jnp",
    """all any argmax argmin average count_nonzero max mean min nanargmax nanargmin nanmax nanmean
    nanmin nanprod nanstd nansum nanvar prod ptp std sum var trapezoid add.reduce""",
    ROWS,
    axis=0,
)
same("jnp", "allclose array_equal array_equiv", X, X)
same("jnp", "trace linalg.trace linalg.matrix_norm", SQUARE)
same("jnp", "linalg.norm linalg.vector_norm", ROWS, axis=0)
same("jnp", "apply_along_axis", jnp.sum, 0, ROWS)
same("jnp", "apply_over_axes", jnp.sum, ROWS, [0])
same("lax", "argmax argmin", ROWS, 0, np.int32)
same("lax", "reduce", ROWS, 0.0, lax.add, (0,))
same("lax", "reduce_max reduce_min reduce_prod reduce_sum", ROWS, (0,))
same("nn", "log_softmax logmeanexp logsumexp softmax standardize", ROWS, axis=0)
same("scipy", "special.logsumexp special.softmax stats.sem integrate.trapezoid", ROWS, axis=0)

same, call = family("shapes")
same("jnp", "ravel transpose matrix_transpose atleast_3d", ROWS)
same("jnp", "reshape", X, (SIDE, SIDE))
same("jnp", "reshape(rows)", ROWS, (N // 96, 96))
same("jnp", "reshape(short)", X, (2, N // 2))
same("jnp", "ravel(F)", ROWS, order="F")
same("jnp", "swapaxes moveaxis", CUBE, 0, 2)
same("jnp", "rollaxis", CUBE, 0, 3)
same("jnp", "expand_dims", X, 0)
same("jnp", "squeeze", SIGNAL)
same("jnp", "broadcast_to", X, (2, N))
same("jnp", "broadcast_arrays", Operand((N // 32, 1)), ROWS)
same("jnp", "meshgrid", EDGE, EDGE)
same("jnp", "stack column_stack dstack", [X, X])
same("jnp", "unstack", Operand((DEVICES, N // DEVICES)))
same("jnp", "packbits", Operand((8 * N,), "bool"), axis=0)
same("jnp", "unpackbits", Operand((N,), "u1"), axis=0)
same("lax", "collapse", CUBE, 0, 2)
same("lax", "broadcast", X, (2,))

same, call = family("joining")
same("jnp", "concatenate vstack", [ROWS, ROWS])
same("jnp", "hstack", [X, X])
same("jnp", "block", [[SQUARE, SQUARE], [SQUARE, SQUARE]])
same("jnp", "append", ROWS, small(1, 32), axis=0)
same("jnp", "split vsplit", ROWS, 2)
same("jnp", "array_split", ROWS, 5)
same("jnp", "hsplit", X, 2)
same("jnp", "insert", SQUARE, 5, 1.0, axis=0)
same("jnp", "delete", ROWS, 5, axis=0)
same("jnp", "delete(indices)", SQUARE, small(4, dtype="i4"), axis=0, assume_unique_indices=True)
same("jnp", "tile", ROWS, (2, 1))
same("jnp", "repeat", ROWS, 2, axis=0)
same("jnp", "repeat(counts)", X, INTS, total_repeat_length=N)
same("jnp", "resize", X, (2 * N,))
same("jnp", "pad", ROWS, ((24, 24), (0, 0)))
for mode in ("edge", "wrap", "reflect", "symmetric", "mean", "linear_ramp"):
    same("jnp", f"pad({mode})", ROWS, ((24, 24), (0, 0)), mode)
same("jnp", "polyadd polysub", X, small(4))
same("jnp", "polyder polyint", X)
same("lax", "concatenate", [ROWS, ROWS], 0)
same("lax", "split", ROWS, (24, N // 32 - 24))
same("lax", "pad", ROWS, 0.0, ((0, 1, 1), (0, 0, 0)))
same("nn", "glu", ROWS, axis=0)
same("scipy.linalg", "block_diag", SQUARE, SQUARE)

same, call = family("windows")
call("x[a:b]", lambda x: x[24:-24], ROWS)
call("x[a:b](half)", lambda x: x[: len(x) // 2], ROWS)
call("x[::2]", lambda x: x[::2], ROWS)
call("x[::-1]", lambda x: x[::-1], ROWS)
call("x[k]", operator.getitem, ROWS, INDEX)
call("x.at[k].set", lambda x, k: x.at[k].set(1), ROWS, INDEX)
call("x.at[a:b].set", lambda x: x.at[1:-1].set(x[2:] + x[:-2]), ROWS)
call("x.at[a:b].add", lambda x: x.at[1:-1].add(x[2:]), ROWS)
call("x.at[::2].set", lambda x: x.at[::2].set(x[1::2]), ROWS)
same("jnp", "flip diff gradient unwrap", ROWS, axis=0)
same("jnp", "flipud ediff1d", ROWS)
same("jnp", "rot90", SQUARE)
same("jnp", "roll", ROWS, 3, axis=0)
same("jnp", "roll(traced)", ROWS, INDEX, axis=0)
same("jnp.fft", "fftshift ifftshift", CUBE)
same("lax", "rev", ROWS, (0,))
same("lax", "slice_in_dim", ROWS, 24, -24)
same("lax", "index_in_dim", ROWS, 5)
same("lax", "dynamic_index_in_dim", ROWS, INDEX)
same("lax", "dynamic_slice", ROWS, (INDEX, 0), (16, 32))
same("lax", "dynamic_slice_in_dim", ROWS, INDEX, N // 64)
same("lax", "dynamic_update_slice", ROWS, small(16, 32), (INDEX, 0))
same("lax", "dynamic_update_slice_in_dim", ROWS, Operand((N // 64, 32)), INDEX, 0)
same("lax", "dynamic_update_index_in_dim", ROWS, small(32), INDEX, 0)

same, call = family("diagonals")
same("jnp", "diag diagonal linalg.diagonal tril triu", SQUARE)
same("jnp", "diag(vector) diagflat vander", EDGE)
same("jnp", "fill_diagonal", SQUARE, 0.0, inplace=False)
same("scipy.linalg", "circulant companion fiedler hankel toeplitz", EDGE)

same, call = family("creation")
same("jnp", "arange zeros ones bartlett blackman hamming hanning fft.fftfreq fft.rfftfreq", N)
same("jnp", "linspace logspace geomspace", small(), small(), N)
same("jnp", "eye identity tri", SIDE)
same("jnp", "indices", (SIDE, SIDE))
same("jnp", "kaiser", N, 2.0)
same("jnp", "tril_indices triu_indices", SIDE)
same("scipy.linalg", "hilbert", SIDE)

same, call = family("indexing")
call("x[indices]", operator.getitem, ROWS, ROW_INDICES)
call("x[indices](few)", operator.getitem, ROWS, small(64, dtype="i4"))
call("x[indices](computed)", lambda x: x[jnp.arange(len(x)) * 7 % len(x)], ROWS)
call("x[rows, columns]", lambda x, i: x[i, i % 32], ROWS, ROW_INDICES)
for kind in ("set", "add", "multiply", "min", "max", "power"):
    call(f"x.at[indices].{kind}", lambda x, i, kind=kind: getattr(x.at[i], kind)(x), X, INTS)
call("x.at[indices].apply", lambda x, i: x.at[i].apply(jnp.sin), X, INTS)
same("jnp", "take", ROWS, ROW_INDICES, axis=0)
same("jnp", "take_along_axis", ROWS, Operand(ROWS.shape, "i4"), axis=0)
same("jnp", "put_along_axis", ROWS, Operand(ROWS.shape, "i4"), ROWS, axis=0, inplace=False)
same("jnp", "put", X, INTS, X, inplace=False)
same("jnp", "place", X, BOOLS, X, inplace=False)
same("jnp", "add.at", X, INTS, X, inplace=False)
same("jnp", "nonzero flatnonzero argwhere where(indices)", BOOLS, size=N // 2)
same("jnp", "extract compress", BOOLS, X, size=N // 2)
same("lax", "index_take", ROWS, (ROW_INDICES,), (0,))
windows = lax.GatherDimensionNumbers((1,), (), (0,))
same("lax", "gather(windows)", X, Operand((N // 4, 1), "i4"), windows, (4,))
windows = lax.ScatterDimensionNumbers((1,), (), (0,))
same("lax", "scatter_add(windows)", X, Operand((N // 4, 1), "i4"), Operand((N // 4, 4)), windows)
same("ops", "segment_sum segment_prod segment_min segment_max", X, INTS, N // 2)
same("scipy.ndimage", "map_coordinates", SQUARE, [X, X], 1)

same, call = family("sorting")
same("jnp", "sort argsort median nanmedian", X, axis=0)
same("jnp", "sort_complex", COMPLEX)
same("jnp", "lexsort", [X, X])
same("jnp", "partition argpartition", X, 100)
same("jnp", "quantile nanquantile percentile nanpercentile", X, 0.3)
same("lax", "sort", ROWS, 0)
same("lax", "sort_key_val", X, INTS)
same("lax", "top_k approx_max_k approx_min_k", X, 10)
same("scipy.stats", "rankdata mode", X)

same, call = family("searching")
same("jnp", "searchsorted digitize", X, X)
same("jnp", "searchsorted(table)", small(100), X)
same("jnp", "searchsorted(few)", X, small(100))
same("jnp", "searchsorted(sort)", X, X, method="sort")
same("jnp", "interp", X, X, X)
same("jnp", "interp(table)", X, small(100), small(100))
same("jnp", "bincount", INTS, length=100)
same("jnp", "bincount(long)", INTS, length=N)
same("jnp", "histogram histogram_bin_edges", X)
same("jnp", "histogram2d", X, X)
same("jnp", "histogramdd", POINTS)

same, call = family("sets")
same("jnp", "unique unique_values unique_counts unique_inverse unique_all", INTS, size=1000)
same("jnp", "unique(rows)", Operand((N // 2, 2), "i4"), axis=0, size=1000)
same("jnp", "isin", INTS, small(4, dtype="i4"))
same("jnp", "union1d intersect1d setxor1d", INTS, INTS, size=1000)
same("jnp", "setdiff1d", INTS, small(4, dtype="i4"), size=1000)

same, call = family("cumulative")
same(
    "jnp",
    "cumsum cumprod nancumsum nancumprod cumulative_sum cumulative_prod add.accumulate",
    ROWS,
    axis=0,
)
same("jnp", "maximum.accumulate", ROWS, axis=0)
same("lax", "cumsum cumprod cummax cummin cumlogsumexp", ROWS, axis=0)
same("lax", "associative_scan", jnp.add, Operand((192, N // 192)))

same, call = family("loops")
same("lax", "scan", lambda total, row: (total + row, total), small(32), ROWS)
same("lax", "map", jnp.sin, ROWS)
same("lax", "map(batches)", jnp.sin, ROWS, batch_size=96)
same("lax", "fori_loop", 0, 5, lambda _, x: jnp.sin(x), X)
same("lax", "while_loop", lambda x: x.sum() > 0, jnp.sin, X)
same("lax", "cond", small(dtype="bool"), jnp.sin, jnp.cos, X)
same("lax", "switch", INDEX, [jnp.sin, jnp.cos, jnp.abs], X)
call("jnp.vectorize", jnp.vectorize(jnp.dot, signature="(n),(n)->()"), ROWS, ROWS)

same, call = family("fft")
same("jnp.fft", "fft ifft", COMPLEX)
same("jnp.fft", "rfft ihfft", X)
same("jnp.fft", "irfft hfft", COMPLEX, N)
same("jnp.fft", "fft(odd)", Operand((N + DEVICES,), "c8"))
same("jnp.fft", "fft(columns) rfft(columns) irfft(columns)", SQUARE, axis=0)
same("jnp.fft", "fft2 ifft2 rfft2 irfft2", SQUARE)
same("jnp.fft", "fftn ifftn rfftn irfftn", CUBE)
same("lax", "fft", Operand(CUBE.shape, "c8"), lax.FftType.FFT, CUBE.shape)
same("scipy.fft", "dct idct", SQUARE, axis=0)
same("scipy.fft", "dctn idctn", SQUARE)

same, call = family("signals")
same("jnp", "convolve correlate", X, small(5), mode="same")
same("jnp", "polymul", X, small(5))
same("scipy.signal", "convolve correlate fftconvolve", X, small(5), mode="same")
same("scipy.signal", "convolve2d correlate2d fftconvolve(2-D)", SQUARE, small(5, 5), mode="same")
same("scipy.signal", "stft welch detrend", X)
same("scipy.signal", "csd", X, X)
same("scipy.signal", "istft", Operand((N // 128, 129), "c8"), time_axis=0, freq_axis=1)
spatial = {"dimension_numbers": ("HNWC", "HWIO", "HNWC")}
same("lax", "conv_general_dilated", IMAGE, small(3, 3, 4, 4), (1, 1), "SAME", **spatial)
same("lax", "conv_general_dilated(strided)", IMAGE, small(3, 3, 4, 4), (2, 2), "SAME", **spatial)
same("lax", "conv_transpose", IMAGE, small(3, 3, 4, 4), (2, 2), "SAME", **spatial)
same("lax", "conv_general_dilated_patches", IMAGE, (2, 2), (1, 1), "SAME", **spatial)
same("lax", "conv", Operand((192, 4, N // 768)), small(4, 4, 3), (1,), "SAME")
same("lax", "reduce_window", SQUARE, -np.inf, lax.max, (3, 3), (1, 1), "SAME")
for method in ("nearest", "linear", "cubic"):
    same("image", f"resize({method})", SQUARE, (SIDE * 2, SIDE * 2), method)
same("image", "scale_and_translate", SQUARE, SQUARE.shape, (0, 1), small(2), small(2), "linear")

same, call = family("products")
same("jnp", "matmul dot inner linalg.matmul", SQUARE, SQUARE)
same("jnp", "tensordot linalg.tensordot", ROWS, ROWS, axes=(0, 0))
same("jnp", "einsum", "ij,jk->ik", SQUARE, SQUARE)
same("jnp", "vdot vecdot linalg.vecdot", X, X)
same("jnp", "matvec", SQUARE, EDGE)
same("jnp", "vecmat", EDGE, SQUARE)
same("jnp", "outer linalg.outer add.outer", EDGE, EDGE)
same("jnp", "kron", ROWS, small(2, 2))
same("jnp", "cov corrcoef", ROWS, rowvar=False)
same("jnp", "cov(rows) corrcoef(rows)", SQUARE)
same("jnp", "linalg.matrix_power", SQUARE, 3)
same("jnp", "linalg.multi_dot", [SQUARE, SQUARE, SQUARE])
same("lax", "dot", SQUARE, SQUARE)
same("lax", "batch_matmul", Operand((N // 64, 8, 8)), Operand((N // 64, 8, 8)))
same("lax", "ragged_dot", ROWS, small(2, 32, 32), small(2, dtype="i4"))
call(
    "nn.dot_product_attention",
    lambda x: jax.nn.dot_product_attention(x, x, x),
    Operand((SIDE, 1, SIDE)),
)
same("scipy", "cluster.vq.vq", ROWS, small(4, 32))
same("scipy.sparse.linalg", "cg bicgstab gmres", SQUARE, EDGE)
same("scipy.stats", "multivariate_normal.logpdf", ROWS, small(32), small(32, 32))
call("scipy.stats.gaussian_kde", lambda x, at: jax.scipy.stats.gaussian_kde(x)(at), X, small(2))

same, call = family("factorisations")
same("jnp.linalg", "cholesky det slogdet inv eigh eigvalsh eig eigvals qr svd svdvals", SQUARE)
same("jnp.linalg", "pinv cond matrix_rank", SQUARE)
same("jnp.linalg", "norm(2)", SQUARE, 2)
same("jnp.linalg", "solve lstsq tensorsolve", SQUARE, EDGE)
same("jnp.linalg", "tensorinv", SQUARE, 1)
same("jnp.linalg", "qr(tall) pinv(tall) svdvals(tall)", ROWS)
same("jnp.linalg", "svd(tall)", ROWS, full_matrices=False)
same("jnp.linalg", "svd(wide)", WIDE, full_matrices=False)
same("jnp.linalg", "lstsq(tall)", ROWS, PER_ROW)
same("jnp.linalg", "cholesky(batch) inv(batch) eigh(batch) svd(batch)", Operand((N // 64, 8, 8)))
same("jnp", "polyfit", X, X, 2)
same("lax.linalg", "cholesky lu eigh qr hessenberg schur tridiagonal", SQUARE)
same("lax.linalg", "triangular_solve", SQUARE, SQUARE, left_side=True, lower=True)
same("lax.linalg", "tridiagonal_solve", EDGE, EDGE, EDGE, SQUARE)
same("lax.linalg", "householder_product", SQUARE, EDGE)
same("scipy.linalg", "cholesky det inv eigh lu lu_factor qr svd polar expm sqrtm schur", SQUARE)
same("scipy.linalg", "solve solve_triangular", SQUARE, SQUARE)
same("scipy.linalg", "cho_solve", (SQUARE, True), SQUARE)
same("scipy.linalg", "lu_solve", (SQUARE, Operand((SIDE,), "i4")), SQUARE)
same("scipy.linalg", "solve_sylvester", SQUARE, SQUARE, SQUARE)

same, call = family("random")
same(
    "random",
    """bits uniform normal cauchy exponential gumbel laplace logistic lognormal maxwell
    rademacher""",
    KEY,
    shape=(N,),
)
same("random", "bernoulli gamma loggamma chisquare geometric pareto poisson rayleigh wald", KEY, X)
same("random", "beta binomial f truncated_normal", KEY, X, X)
same("random", "t generalized_normal", KEY, 2.0, (N,))
same("random", "randint", KEY, (N,), 0, INTS)
same("random", "triangular", KEY, X, X, X)
same("random", "weibull_min double_sided_maxwell", KEY, 1.0, 2.0, (N,))
same("random", "split", KEY, N)
same("random", "ball", KEY, 3, shape=(N // 3,))
same("random", "dirichlet", KEY, POINTS)
same("random", "multivariate_normal", KEY, ROWS, small(32, 32))
same("random", "multinomial", KEY, 10.0, POINTS)
same("random", "categorical", KEY, ROWS, axis=0)
same("random", "permutation", KEY, ROWS)
same("random", "permutation(vector)", KEY, X)
same("random", "permutation(number)", KEY, N)
same("random", "choice", KEY, X, (N,))
same("random", "choice(weights)", KEY, X, (N,), p=X)
same("random", "choice(distinct)", KEY, X, (100,), replace=False)
same("random", "orthogonal", KEY, SIDE)
