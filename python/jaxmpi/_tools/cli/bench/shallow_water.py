"""The shallow-water equations in a closed basin, on a staggered grid, with rotation.

`h` is the depth, and `u` and `v` are the velocities at a cell's eastern and northern face. The
outermost rows and columns are walls.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

STEPS = 20
_TIME_STEP, _CORIOLIS = 0.05, 0.1
_BACK, _OWN, _AHEAD = slice(None, -2), slice(1, -1), slice(2, None)

State = tuple[Any, Any, Any]


def _with_interior(array: Any, interior: Any) -> Any:
    if isinstance(array, jax.Array):
        return array.at[_OWN, _OWN].set(interior)
    array = array.copy()
    array[_OWN, _OWN] = interior
    return array


def step(state: State, exchange: Callable[[Any], Any] = lambda array: array) -> State:
    """Takes JAX's or NumPy's arrays. `exchange` fills in the halos of a rank's part of one."""
    h, u, v = state
    own, west, east = (_OWN, _OWN), (_OWN, _BACK), (_OWN, _AHEAD)
    south, north = (_BACK, _OWN), (_AHEAD, _OWN)
    zeros = h.__array_namespace__().zeros_like(h)
    eastwards = _with_interior(zeros, (h[own] + h[east]) / 2 * u[own])
    northwards = exchange(_with_interior(zeros, (h[own] + h[north]) / 2 * v[own]))
    outflow = eastwards[own] - eastwards[west] + northwards[own] - northwards[south]
    h = exchange(_with_interior(h, h[own] - _TIME_STEP * outflow))

    v_at_u = (v[own] + v[south] + v[east] + v[_BACK, _AHEAD]) / 4
    u_at_v = (u[own] + u[west] + u[north] + u[_AHEAD, _BACK]) / 4
    du = h[own] - h[east] + _CORIOLIS * v_at_u - u[own] * (u[east] - u[west]) / 2
    dv = h[own] - h[north] - _CORIOLIS * u_at_v - v[own] * (v[north] - v[south]) / 2
    u, v = _with_interior(u, u[own] + _TIME_STEP * du), _with_interior(v, v[own] + _TIME_STEP * dv)
    return h, exchange(u), exchange(v)


def height_in_numpy(state: State) -> Any:
    """Above the depth at rest, which is 1."""
    for _ in range(STEPS):
        state = step(state)
    return state[0] - np.float32(1)


def height(*state: jax.Array, exchange: Callable[[Any], Any] = lambda array: array) -> Any:
    return lax.fori_loop(0, STEPS, lambda _, state: step(state, exchange), state)[0] - 1


def exchange_with_mpi4jax(rows: jax.Array) -> Any:
    """A rank has one more row for each neighbour."""
    import mpi4jax
    from mpi4py import MPI

    rank, ranks = jax.process_index(), jax.process_count()
    before, after = (each if 0 <= each < ranks else MPI.PROC_NULL for each in (rank - 1, rank + 1))
    first = mpi4jax.sendrecv(rows[-2], rows[0], before, after)
    last = mpi4jax.sendrecv(rows[1], rows[-1], after, before)
    rows = rows if before == MPI.PROC_NULL else rows.at[0].set(first)
    return rows if after == MPI.PROC_NULL else rows.at[-1].set(last)
