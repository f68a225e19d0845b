"""The heat equation on a periodic grid: each device owns a band of rows and swaps their edges.

mpiexec -n 4 python heat.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

SIZE, STEPS, RATE = 240, 500, 0.2


def advance(band):
    devices = lax.axis_size("rows")
    down = [(device, (device + 1) % devices) for device in range(devices)]
    up = [(target, source) for source, target in down]
    above = lax.ppermute(band[-1:], "rows", down)
    below = lax.ppermute(band[:1], "rows", up)
    padded = jnp.concatenate([above, band, below])
    neighbours = padded[:-2] + padded[2:] + jnp.roll(band, 1, 1) + jnp.roll(band, -1, 1)
    return band + RATE * (neighbours - 4 * band)


def main():
    mesh = Mesh(np.array(jax.devices()), "rows")
    start = np.zeros((SIZE, SIZE), np.float32)
    start[SIZE // 3 : SIZE // 2, SIZE // 4 : SIZE // 2] = 1
    grid = jax.make_array_from_callback(
        start.shape, NamedSharding(mesh, P("rows")), start.__getitem__
    )

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))
    def solve(band):
        return lax.fori_loop(0, STEPS, lambda _, band: advance(band), band)

    return float(jnp.sum(solve(grid) ** 2))


if __name__ == "__main__":
    jax.distributed.initialize()
    energy = main()
    if jax.process_index() == 0:
        print(f"energy after {STEPS} steps: {energy:.4f}")
