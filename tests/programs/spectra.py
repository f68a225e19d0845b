"""Spectral steps give one device's values, with the all-to-alls that one would write by hand.

It needs six devices.
"""

import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from common import report
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi
from jaxmpi._jax.operations.sharded import spectra

SPACE = (-3, -2, -1)


def weights(spectrum):
    return 1 / (1 + sum(jnp.indices(spectrum.shape[-2:], sparse=True))).astype("f4")


def filtered(u):
    spectrum = jnp.fft.rfftn(u)
    return jnp.fft.irfftn(spectrum * weights(spectrum), u.shape)


def gradient(u):
    return jax.grad(lambda u: jnp.sum(jnp.sin(filtered(u))))(u)


def split_steps(u):
    def step(_, wave):
        spectrum = jnp.fft.fftn(wave * jnp.exp(0.1j * abs(wave)))
        return jnp.fft.ifftn(spectrum * jnp.exp(1j * weights(spectrum)))

    return lax.fori_loop(0, 3, step, u + 0j).real


def spectrum_in_a_loop(u):
    def step(_, spectrum):
        slopes = jnp.fft.irfftn(
            1j * weights(spectrum) * jnp.stack([spectrum[1], spectrum[0]]), axes=SPACE
        )
        change = jnp.fft.rfftn(slopes**2, axes=SPACE)
        return spectrum + 0.1 * (change - change.sum(0) / jnp.linalg.norm(spectrum))

    spectrum = jnp.fft.rfftn(jnp.stack([u, u**2]), axes=SPACE)
    return jnp.fft.irfftn(lax.fori_loop(0, 3, step, spectrum), axes=SPACE)[0]


def curl(u):
    spectrum = jnp.fft.rfftn(jnp.stack([u, u**2, -u]), axes=SPACE)
    k = jnp.stack(jnp.meshgrid(*map(jnp.arange, spectrum.shape[1:]), indexing="ij"))
    return jnp.fft.irfftn(1j * jnp.cross(k, spectrum, axis=0), axes=SPACE).sum(0)


def in_a_branch(u):
    spectrum = jnp.fft.rfftn(u)
    return jnp.fft.irfftn(lax.cond(u.sum() > -1e9, lambda: spectrum / 2, lambda: spectrum), u.shape)


def uneven(u):
    return jnp.pad(filtered(u[1:]), [(1, 0), (0, 0), (0, 0)])


def returned(u):
    spectrum = jnp.fft.fftn(u)
    return spectrum + jnp.fft.ifftn(2 * spectrum)


def sharded_weights(u):
    return jnp.fft.ifftn(jnp.fft.fftn(u) * u).real


def only_transformed(u):
    return jnp.fft.fftn(u)


def spectral_state(spectrum):
    """As a pseudo-spectral solver steps it. The argument serves as its coefficients too."""

    def step(_, state):
        return state * spectrum + 0.1 * jnp.fft.rfftn(jnp.tanh(jnp.fft.irfftn(state)))

    return lax.fori_loop(0, 8, step, spectrum + 0j)


def shifted(u):
    return jnp.fft.ifftn(jnp.fft.fftshift(jnp.fft.fftn(u))).real


CUBE, SLABS, LINE = (48, 36, 40), P(("a", "b")), P("line")
# The function, its argument's shape and spec, and at most which share of the bytes it still sends.
CASES = {
    "cube": (filtered, CUBE, SLABS, 0.51),
    "plane": (filtered, (300, 255), SLABS, 0.53),
    "second axis": (filtered, CUBE, P(None, ("b", "a")), 0.51),
    "pencils": (filtered, CUBE, P("a", "b"), 0.8),
    "gradient": (gradient, CUBE, SLABS, 0.55),
    "split steps": (split_steps, CUBE, SLABS, 0.51),
    "loop": (spectrum_in_a_loop, CUBE, SLABS, 0.51),
    "curl": (curl, CUBE, SLABS, 0.51),
    "branch": (in_a_branch, CUBE, SLABS, 0.51),
    "uneven": (uneven, CUBE, SLABS, 0.65),
    "returned": (returned, CUBE, SLABS, 1),
    "only transformed": (only_transformed, CUBE, LINE, 1),
    "sharded weights": (sharded_weights, CUBE, LINE, 0.63),
    "sharded weights on pencils": (sharded_weights, CUBE, P("a", "b"), 1),
    "spectral state": (spectral_state, CUBE, LINE, 0.56),
    "shifted on a line": (shifted, CUBE, LINE, 1),
    "shifted": (shifted, CUBE, SLABS, 1),
}


def bytes_sent(function, array, expected):
    jax.clear_caches()
    compiled = jax.jit(function, out_shardings=array.sharding).lower(array).compile()
    before = jaxmpi.info()["traffic"]["shared_memory"]["bytes"]
    for shard in compiled(array).addressable_shards:
        slack = 1e-4 * abs(expected).max()
        np.testing.assert_allclose(shard.data, expected[shard.index], 0, slack)
    return jaxmpi.info()["traffic"]["shared_memory"]["bytes"] - before


def main(names):
    jax.distributed.initialize()
    grid, excess = Mesh(np.reshape(jax.devices(), (2, 3)), ("a", "b")), {}
    for name in names or CASES:
        function, shape, spec, most = CASES[name]
        mesh = Mesh(np.array(jax.devices()), "line") if spec == LINE else grid
        u = np.random.default_rng(0).standard_normal(shape, np.float32)
        array = jax.make_array_from_callback(shape, NamedSharding(mesh, spec), u.__getitem__)
        expected = np.asarray(jax.jit(function)(u))
        ours = bytes_sent(function, array, expected)
        with mock.patch.object(spectra, "_transpositions", return_value=()):
            if (share := ours / bytes_sent(function, array, expected)) > most:
                excess[name] = share
    report(excess=excess)


if __name__ == "__main__":
    main(sys.argv[1:])
