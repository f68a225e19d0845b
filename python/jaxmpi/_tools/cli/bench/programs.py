"""Whole programs of the usual kinds, each with the same work for a device on any mesh.

All devices get the same block of data, so NumPy can check a step however large the job is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi._tools.cli.bench.cases import Array, Run

_SPLIT, _WHOLE = PartitionSpec("i"), PartitionSpec()
_RATE = 0.5
_TOLERANCE = 0.05  # Of the largest change, which may be tiny beside the float32 state.


class Program(NamedTuple):
    step: Callable[[list[Any]], list[Any]]
    state: list[Any]
    expected: Array  # This device's part of the first array, after one step.


def _random(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _on_each(mesh: Mesh, block: Array, spec: PartitionSpec = _SPLIT) -> Any:
    shape = (len(block) * (mesh.size if spec else 1), *block.shape[1:])
    return jax.make_array_from_callback(shape, NamedSharding(mesh, spec), lambda _: block.copy())


def _by_hand(mesh: Mesh, step: Callable[[Any], Any], block: Array, expected: Array) -> Program:
    mapped = jax.shard_map(step, mesh=mesh, in_specs=_SPLIT, out_specs=_SPLIT, check_vma=False)
    return Program(lambda state: [mapped(*state)], [_on_each(mesh, block)], expected)


def stencil(mesh: Mesh) -> Program:
    """40 steps of the heat equation, with a halo exchange in each."""

    def diffuse(u: Any, above: Any, below: Any, xp: Any) -> Any:
        rows = xp.concatenate([above, u[:-1]]) + xp.concatenate([u[1:], below])
        return 0.2 * (u + rows + xp.roll(u, 1, 1) + xp.roll(u, -1, 1))

    def shifted(row: Any, by: int) -> Any:
        return lax.ppermute(row, "i", [(i, (i + by) % mesh.size) for i in range(mesh.size)])

    def once(_: Any, u: Any) -> Any:
        return diffuse(u, shifted(u[-1:], 1), shifted(u[:1], -1), jnp)

    block = expected = _random(512, 1024)
    for _ in range(40):
        expected = diffuse(expected, expected[-1:], expected[:1], np)
    return _by_hand(mesh, lambda u: lax.fori_loop(0, 40, once, u), block, expected)


def solver(mesh: Mesh) -> Program:
    """150 steps of a power iteration, each with two sums over all unknowns."""

    def iterate(x: Any) -> Any:
        centred = x * (2 + 0.01 * x * x / (1 + x * x)) - 0.01 * x.mean()
        return centred / (centred * centred).mean() ** 0.5

    block = expected = _random(16384)
    for _ in range(150):
        expected = iterate(expected)
    state = [_on_each(mesh, block)]
    return Program(lambda s: [lax.fori_loop(0, 150, lambda _, x: iterate(x), *s)], state, expected)


def fft(mesh: Mesh) -> Program:
    """A phase shift in Fourier space, with the two transposes of a 3-D transform."""

    def shift(u: Any) -> Any:
        pencils = lax.all_to_all(jnp.fft.fft2(u), "i", 1, 0, tiled=True)
        pencils = jnp.fft.ifft(1j * jnp.fft.fft(pencils, axis=0), axis=0)
        return jnp.fft.ifft2(lax.all_to_all(pencils, "i", 0, 1, tiled=True))

    block = _random(64, _divisible(128, mesh), 128).astype(np.complex64)
    return _by_hand(mesh, shift, block, 1j * block)


def _divisible(length: int, mesh: Mesh) -> int:
    return -(-length // int(mesh.size)) * int(mesh.size)


def _perceptron(mesh: Mesh, layers: int, samples: int, spec: PartitionSpec) -> Program:
    width = _divisible(1024, mesh) if spec else 1024
    weights = [_random(width, width, seed=layer) / width**0.5 for layer in range(layers)]
    batch, sharding = _random(samples, width, seed=layers), NamedSharding(mesh, spec)

    def loss(weights: list[Any], x: Any) -> Any:
        for weight in reversed(weights):
            x = lax.with_sharding_constraint(jnp.tanh(x @ weight), NamedSharding(mesh, _SPLIT))
        return jnp.mean(x**2)

    def step(state: list[Any]) -> list[Any]:
        *old, x = state
        new = [w - _RATE * g for w, g in zip(old, jax.grad(loss)(old, x), strict=True)]
        return [*lax.with_sharding_constraint(new, sharding), x]

    hidden = batch
    for weight in reversed(weights[1:]):
        hidden = np.tanh(hidden @ weight)
    output = np.tanh(hidden @ weights[0])
    expected = weights[0] - _RATE * hidden.T @ (2 * output * (1 - output**2) / output.size)
    state = [jax.make_array_from_callback(w.shape, sharding, w.__getitem__) for w in weights]
    own = state[0].addressable_shards[0].index
    return Program(step, [*state, _on_each(mesh, batch)], expected[own])


def training(mesh: Mesh) -> Program:
    """Data-parallel descent on 8 million parameters, with 256 samples a device."""
    return _perceptron(mesh, 8, 256, _WHOLE)


def sharded_weights(mesh: Mesh) -> Program:
    """The same with 4 million parameters that are split over the devices, and 32 samples."""
    return _perceptron(mesh, 4, 32, _SPLIT)


def cholesky(mesh: Mesh) -> Program:
    """Whitens samples by their covariance of 512 x 512, which LAPACK factors."""

    def whiten(x: Any) -> Any:
        factor = jnp.linalg.cholesky(lax.pmean(x.T @ x, "i") + jnp.eye(512))
        return jax.scipy.linalg.solve_triangular(factor, x.T, lower=True).T + x / 2

    block = _random(64, 512)
    factor = np.linalg.cholesky(block.T @ block + np.eye(512))
    return _by_hand(mesh, whiten, block, np.linalg.solve(factor, block.T).T + block / 2)


def many_leaves(mesh: Mesh) -> Program:
    """Descent on 200 parameters of 64 numbers each."""

    def loss(scales: list[Any], x: Any) -> Any:
        return sum(jnp.sin(x * scale).mean() for scale in scales)

    def step(state: list[Any]) -> list[Any]:
        *old, x = state
        return [*(s - _RATE * g for s, g in zip(old, jax.grad(loss)(old, x), strict=True)), x]

    scales, batch = _random(200, 64), _random(8, 64, seed=1)
    expected = scales[0] - _RATE * (batch * np.cos(batch * scales[0])).sum(0) / batch.size
    state = [*(_on_each(mesh, scale, _WHOLE) for scale in scales), _on_each(mesh, batch)]
    return Program(step, state, expected)


def python_loop(mesh: Mesh) -> Program:
    """One tiny reduction for each call from Python."""
    block = _random(256)
    return Program(lambda s: [s[0] / s[0].max()], [_on_each(mesh, block)], block / block.max())


ALL = (stencil, solver, fft, training, sharded_weights, cholesky, many_leaves, python_loop)


def prepare(name: str, devices: list[Any]) -> tuple[Run, bool]:
    """The function to time, and whether its first step is NumPy's."""
    make = next(each for each in ALL if each.__name__ == name)
    program = make(Mesh(np.array(devices), "i"))
    step, state = jax.jit(program.step, donate_argnums=0), program.state

    def run(repeats: int) -> None:
        nonlocal state
        for _ in range(repeats):
            state = jax.block_until_ready(step(state))

    before = np.array(state[0].addressable_data(0))
    run(1)
    error = np.abs(np.array(state[0].addressable_data(0)) - program.expected).max()
    return run, bool(error < _TOLERANCE * np.abs(program.expected - before).max())
