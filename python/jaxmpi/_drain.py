"""Waits for computations that were dispatched and never awaited."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi import _jax_internals


def wait_for_dispatched_work() -> None:
    """JAX cannot be asked for work whose result was dropped. But it starts a computation only after
    those before it, so this runs one more, on all devices and without communication."""
    client = _jax_internals.cpu_client()
    if client is None:
        return
    everywhere = NamedSharding(Mesh(np.array(client.devices()), "all"), PartitionSpec())
    with jax.set_mesh(everywhere.mesh), jax.transfer_guard("allow"), jax.log_compiles(False):
        zero = jax.make_array_from_callback((), everywhere, lambda _: np.zeros((), np.int32))
        jax.jit(jax.lax.neg)(zero).block_until_ready()
