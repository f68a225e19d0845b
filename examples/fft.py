"""A two-dimensional FFT of an array split by rows: transform, transpose by all-to-all, transform.

mpiexec -n 4 python fft.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

SIZE = 480


def main():
    mesh = Mesh(np.array(jax.devices()), "i")
    field = np.random.default_rng(0).standard_normal((SIZE, SIZE)).astype(np.complex64)
    rows = jax.make_array_from_callback(field.shape, NamedSharding(mesh, P("i")), field.__getitem__)

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P(None, "i"))
    def fft2(rows):
        columns = lax.all_to_all(jnp.fft.fft(rows, axis=1), "i", 1, 0, tiled=True)
        return jnp.fft.fft(columns, axis=0)

    # The response of a low-pass filter, which depends on where each frequency ends up.
    frequencies = np.fft.fftfreq(SIZE).astype(np.float32)
    weights = np.exp(-400 * (frequencies[:, None] ** 2 + 4 * frequencies**2))
    return float(jnp.sum(jnp.abs(fft2(rows)) * weights))


if __name__ == "__main__":
    jax.distributed.initialize()
    response = main()
    if jax.process_index() == 0:
        print(f"filtered magnitude: {response:.1f}")
