"""Plain jax.numpy on arrays that are split along their first axis, and the same in other packages.

The problem is the same on any number of ranks.
"""

import functools
import importlib.util
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi._tools.cli.bench import by_hand, shallow_water
from jaxmpi._tools.cli.bench.cases import Array

_TOLERANCE = 1e-3  # Of the largest value.

# A call, and the pieces of its result on this rank: pairs of an index and an array.
Prepared = tuple[Callable[[], object], list[tuple[Any, Any]]] | None


class Problem(NamedTuple):
    function: Callable[..., Any]
    arguments: list[Array]
    expected: Array


def _filtered(xp: Any, u: Any) -> Any:
    spectrum = xp.fft.rfftn(u) / (1 + xp.arange(u.shape[-1] // 2 + 1))
    return xp.fft.irfftn(spectrum, u.shape, (0, 1, 2))


def _smoothed(xp: Any, x: Any) -> Any:
    return xp.exp(-((x[:, None] - x[None]) ** 2).mean(-1)) @ x


def _jacobi(u: Array) -> Problem:
    def sweep(_: Any, u: jax.Array) -> jax.Array:
        return u.at[1:-1, 1:-1].set(by_hand.neighbours_mean(u))

    expected = u.copy()
    for _ in range(by_hand.SWEEPS):
        expected[1:-1, 1:-1] = by_hand.neighbours_mean(expected)
    return Problem(lambda u: lax.fori_loop(0, by_hand.SWEEPS, sweep, u), [u], expected)


def _ensemble(starts: Array) -> Problem:
    """Loops of different lengths, and how many turns each has fewer than the longest."""

    def function(starts: jax.Array) -> Any:
        steps = jax.vmap(by_hand.collatz_steps)(starts)
        return steps.max() - steps

    numbers, steps = starts, np.zeros_like(starts)
    while (goes_on := numbers > 1).any():
        numbers = np.where(goes_on & (numbers % 2 == 1), 3 * numbers + 1, numbers >> 1)
        steps += goes_on
    return Problem(function, [starts], steps.max() - steps)


def _of_matrices(name: str, x: Array) -> Problem:
    functions = {
        "gram": lambda xp, a: a @ a.T,
        "tall_qr": lambda xp, a: abs(xp.linalg.qr(a)[0]),
        "cholesky": lambda xp, a: xp.linalg.cholesky(a),
        "solve": lambda xp, a: xp.linalg.solve(a, xp.ones(len(a), a.dtype)),
        "eigh": lambda xp, a: xp.linalg.eigh(a)[0],
    }
    if name not in ("gram", "tall_qr"):
        x = x @ x.T / len(x) + np.eye(len(x), dtype=x.dtype)
    function: Callable[..., Any] = functions[name]
    return Problem(lambda a: function(jnp, a), [x], function(np, x))


def problem(name: str, ranks: int) -> Problem:
    random = np.random.default_rng(0)

    def noise(length: int, *others: int) -> Array:
        return random.standard_normal((-(-length // ranks) * ranks, *others), np.float32)

    if name in ("fftn", "fft2"):
        u = (noise(128, 128, 128) if name == "fftn" else noise(2048, 1024)).astype(np.complex64)
        return Problem(jnp.fft.fftn, [u], np.fft.fftn(u))
    if name == "spectral_step":
        return Problem(lambda u: _filtered(jnp, u), [u := noise(128, 128, 128)], _filtered(np, u))
    if name == "jacobi":
        return _jacobi(noise(2048, 1024))
    if name == "shallow_water":
        state = 1 + noise(1024, 1024) / 100, noise(1024, 1024) / 100, noise(1024, 1024) / 100
        return Problem(shallow_water.height, list(state), shallow_water.height_in_numpy(state))
    if name == "ensemble":  # From these starts, no number outgrows an int32.
        return _ensemble(random.integers(1, 50_000, len(noise(512)), np.int32))
    if name == "cumsum":  # Short, as stock JAX takes time by the square of the length.
        return Problem(jnp.cumsum, [x := noise(1 << 17)], np.cumsum(x, dtype=float))
    if name == "pairs":
        return Problem(lambda x: _smoothed(jnp, x), [x := noise(960, 16)], _smoothed(np, x))
    if name == "top_k":
        return Problem(lambda x: lax.top_k(x, 100)[0], [x := noise(1 << 22)], np.sort(x)[:-101:-1])
    if name == "take":
        order = random.permutation(len(x := noise(1 << 18, 16))).astype(np.int32)
        return Problem(lambda x, order: x[order], [x, order], x[order])
    if name in ("gram", "cholesky", "solve", "eigh", "tall_qr"):
        return _of_matrices(name, noise(1 << 16, 128) if name == "tall_qr" else noise(2048, 2048))
    x = noise(1 << 20)
    if name == "sort":
        return Problem(jnp.sort, [x], np.sort(x))
    if name == "argsort":
        return Problem(jnp.argsort, [x], np.argsort(x, kind="stable"))
    cells = noise(1 << 22)
    at = random.integers(0, len(cells), len(x), np.int32)
    total = cells + np.bincount(at, x, len(cells))
    return Problem(lambda cells, at, x: cells.at[at].add(x), [cells, at, x], total)


def is_right(pieces: list[tuple[Any, Any]], expected: Array) -> bool:
    slack = _TOLERANCE * np.abs(expected).max() * np.issubdtype(expected.dtype, np.inexact)
    return all(np.allclose(piece, expected[index], 0, slack) for index, piece in pieces)


def _placed(array: Array, mesh: Mesh) -> Any:
    sharding = NamedSharding(mesh, PartitionSpec(*mesh.axis_names))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def _pieces(array: Any) -> list[tuple[Any, Any]]:
    return [(each.index, np.asarray(each.data)) for each in array.addressable_shards]


def in_jax(devices: list[Any], problem: Problem) -> Prepared:
    arrays = [_placed(each, Mesh(np.array(devices), "i")) for each in problem.arguments]
    is_split = len(problem.expected) == len(arrays[0])
    function = jax.jit(problem.function, out_shardings=arrays[0].sharding if is_split else None)
    return lambda: function(*arrays).block_until_ready(), _pieces(function(*arrays))


def _by_hand(name: str, problem: Problem) -> Prepared:
    mesh, rows = Mesh(np.array(jax.devices()), by_hand.AXIS), PartitionSpec(by_hand.AXIS)
    is_uneven = name == "spectral_step" and problem.expected.shape[1] % mesh.size
    if name not in by_hand.ALL or is_uneven:
        return None
    mapped = jax.shard_map(
        by_hand.ALL[name], mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False
    )
    return in_jax(jax.devices(), problem._replace(function=mapped))


def _mpi4jax(name: str, problem: Problem) -> Prepared:
    if name != "shallow_water":
        return None
    rows = len(problem.expected) // jax.process_count()
    start = jax.process_index() * rows
    with_halos = slice(max(0, start - 1), start + rows + 1)
    arrays = [jnp.asarray(each[with_halos]) for each in problem.arguments]
    exchange = shallow_water.exchange_with_mpi4jax
    function = jax.jit(functools.partial(problem.function, exchange=exchange))
    return lambda: function(*arrays).block_until_ready(), [(with_halos, function(*arrays))]


def _jaxdecomp(name: str, problem: Problem) -> Prepared:
    """Over jaxmpi's collectives. It leaves its result transposed, which saves an all-to-all."""
    import jaxdecomp

    if name != "fftn":
        return None
    array = _placed(problem.arguments[0], Mesh(np.reshape(jax.devices(), (-1, 1)), ("x", "y")))
    function = jax.jit(jaxdecomp.pfft3d)
    pieces = [((z, x, y), data.transpose(2, 0, 1)) for (x, y, z), data in _pieces(function(array))]
    return lambda: function(array).block_until_ready(), pieces


def _mpi4py_fft(name: str, problem: Problem) -> Prepared:
    """It leaves a spectrum split along another axis, which saves an all-to-all."""
    from mpi4py import MPI
    from mpi4py_fft import PFFT

    if name not in ("fftn", "fft2", "spectral_step"):
        return None
    (u,) = problem.arguments
    plan = PFFT(MPI.COMM_WORLD, u.shape, dtype=u.dtype, grid=(-1,), collapse=True)
    given, spectral = u[plan.local_slice(False)].copy(), plan.local_slice(True)
    if name != "spectral_step":
        return lambda: plan.forward(given), [(spectral, plan.forward(given) * u.size)]
    weights = 1 + np.arange(u.shape[-1] // 2 + 1, dtype=u.dtype)[spectral[-1]]

    def step() -> Any:
        return plan.backward(plan.forward(given) / weights)

    return step, [(plan.local_slice(False), step().copy())]


def _heat(name: str, problem: Problem) -> Prepared:
    import heat

    functions = {
        "fftn": heat.fft.fftn,
        "fft2": heat.fft.fft2,
        "cumsum": lambda x: heat.cumsum(x, 0),
        "sort": lambda x: heat.sort(x)[0],
        "top_k": lambda x: heat.topk(x, 100)[0],
    }
    if name not in functions:
        return None
    array = heat.array(problem.arguments[0], split=0)
    return lambda: functions[name](array), [(..., functions[name](array).numpy())]


def other_ways(wanted: Collection[str]) -> dict[str, Callable[[str, Problem], Prepared]]:
    """The code by hand, and the packages that are installed."""
    packages = {
        "mpi4jax": _mpi4jax,
        "jaxdecomp": _jaxdecomp,
        "mpi4py_fft": _mpi4py_fft,
        "heat": _heat,
    }
    installed = {name: each for name, each in packages.items() if importlib.util.find_spec(name)}
    all = {"by_hand": _by_hand, **installed}
    return {name: each for name, each in all.items() if name in wanted}
