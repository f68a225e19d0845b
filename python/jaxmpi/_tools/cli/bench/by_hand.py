"""Some problems of `arrays.py` as an MPI programmer would write them, for a shard_map.

Each function takes one device's rows.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

AXIS = "i"
SWEEPS = 20


def jacobi(rows: jax.Array) -> Any:
    """A halo of one row goes to each neighbour."""
    devices, place = lax.axis_size(AXIS), lax.axis_index(AXIS)
    upwards = [(at, at - 1) for at in range(1, devices)]
    downwards = [(to, at) for at, to in upwards]
    is_edge = jnp.zeros(rows.shape, bool).at[:, [0, -1]].set(True)
    is_edge = is_edge.at[0].max(place == 0).at[-1].max(place == devices - 1)

    def sweep(_: Any, u: jax.Array) -> Any:
        halos = lax.ppermute(u[-1:], AXIS, downwards), lax.ppermute(u[:1], AXIS, upwards)
        wide = jnp.pad(jnp.concatenate([halos[0], u, halos[1]]), [(0, 0), (1, 1)])
        return jnp.where(is_edge, u, neighbours_mean(wide))

    return lax.fori_loop(0, SWEEPS, sweep, rows)


def neighbours_mean(u: Any) -> Any:
    """For the interior of a NumPy or a JAX array."""
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


def spectral_step(rows: jax.Array) -> Any:
    """The spectrum stays split along its second axis."""
    columns = lax.all_to_all(jnp.fft.rfft2(rows), AXIS, 1, 0, tiled=True)
    damped = jnp.fft.fft(columns, axis=0) / (1 + jnp.arange(columns.shape[-1]))
    return jnp.fft.irfft2(lax.all_to_all(jnp.fft.ifft(damped, axis=0), AXIS, 0, 1, tiled=True))


def ensemble(starts: jax.Array) -> Any:
    """The devices meet only after their loops."""
    steps = jax.vmap(collatz_steps)(starts)
    return lax.pmax(steps.max(), AXIS) - steps


def collatz_steps(start: jax.Array) -> Any:
    def step(state: tuple[jax.Array, int]) -> Any:
        number, steps = state
        return jnp.where(number & 1, 3 * number + 1, number >> 1), steps + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (start, 0))[1]


ALL = {each.__name__: each for each in (jacobi, spectral_step, ensemble)}
