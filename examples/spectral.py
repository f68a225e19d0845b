"""Decaying turbulence: the 3-D Navier-Stokes equations in a periodic box, in plain jax.numpy.

Only the line that places the velocity knows of the devices. Their number must divide SIZE.

mpiexec -n 4 python spectral.py [FILE]

The final velocity goes to FILE, or to velocity.npy. Its ending may also be .h5 or .zarr.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi

SIZE, STEPS, TIME_STEP, VISCOSITY = 48, 20, 0.02, 0.01
SPACE = (1, 2, 3)  # The first axis holds the three components.


def taylor_green(index):
    """The part of the initial velocity that one device holds."""
    line = np.arange(SIZE, dtype=np.float32) * (2 * np.pi / SIZE)
    x, y, z = np.meshgrid(*(line[part] for part in index[1:]), indexing="ij")
    return np.stack([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y), 0 * x]) * np.cos(z)


def wavenumbers():
    full, half = jnp.fft.fftfreq(SIZE, 1 / SIZE), jnp.fft.rfftfreq(SIZE, 1 / SIZE)
    return jnp.stack(jnp.meshgrid(full, full, half, indexing="ij"))


def slope(spectrum):
    k = wavenumbers()
    squared = jnp.sum(k**2, 0)
    velocity = jnp.fft.irfftn(spectrum, axes=SPACE)
    vorticity = jnp.fft.irfftn(1j * jnp.cross(k, spectrum, axis=0), axes=SPACE)
    force = jnp.fft.rfftn(jnp.cross(velocity, vorticity, axis=0), axes=SPACE)
    force *= jnp.all(jnp.abs(k) < SIZE / 3, 0)  # Against aliasing.
    force -= k * jnp.sum(k * force, 0) / jnp.maximum(squared, 1)  # The pressure's part.
    return force - VISCOSITY * squared * spectrum


@jax.jit
def advance(velocity):
    def midpoint_step(_, spectrum):
        return spectrum + TIME_STEP * slope(spectrum + TIME_STEP / 2 * slope(spectrum))

    spectrum = jax.lax.fori_loop(0, STEPS, midpoint_step, jnp.fft.rfftn(velocity, axes=SPACE))
    return jnp.fft.irfftn(spectrum, axes=SPACE)


def main(path="velocity.npy"):
    slabs = NamedSharding(Mesh(np.array(jax.devices()), "x"), P(None, "x"))
    velocity = jax.make_array_from_callback((3, SIZE, SIZE, SIZE), slabs, taylor_green)
    velocity = advance(velocity)
    jaxmpi.save(path, velocity)
    return float(jnp.sum(velocity**2) / SIZE**3 / 2)


if __name__ == "__main__":
    jax.distributed.initialize()
    energy = main(*sys.argv[1:])
    if jax.process_index() == 0:
        print(f"kinetic energy: {energy:.5f}")
