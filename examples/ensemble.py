"""An ensemble: each pair of ranks is a JAX job of its own, and mpi4py collects their results.

mpiexec -n 4 python ensemble.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from mpi4py import MPI

import jaxmpi

RANKS_IN_JOB, SIZE, STEPS = 2, 240, 200


def simulate(rate):
    """Heat spreads on a ring. This is a plain JAX program, for the devices of one job."""
    sharded = NamedSharding(Mesh(np.array(jax.devices()), "cells"), P("cells"))
    start = jax.device_put((np.arange(SIZE) == SIZE // 2).astype(np.float32), sharded)

    def advance(_, heat):
        return heat + rate * (jnp.roll(heat, 1) + jnp.roll(heat, -1) - 2 * heat)

    return float(jax.jit(lambda heat: lax.fori_loop(0, STEPS, advance, heat).max())(start))


if __name__ == "__main__":
    world = MPI.COMM_WORLD
    member = world.rank // RANKS_IN_JOB
    jaxmpi.initialize(world.Split(member))
    rate = 0.4 / (member + 1)
    results = world.gather((rate, simulate(rate)))
    if world.rank == 0:
        for rate, peak in results[::RANKS_IN_JOB]:
            print(f"rate {rate:.3f}: peak {peak:.4f}")
