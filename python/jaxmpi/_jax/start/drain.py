"""Waits for computations that were dispatched and never awaited."""

import ctypes

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi import _native
from jaxmpi._jax.private import contexts, distributed


def wait_for_dispatched_work() -> None:
    """JAX cannot be asked about work whose result was dropped, but it runs computations in order.

    It has a queue for those on several local devices, and one for each device alone. So this
    runs one more on each.
    """
    client = distributed.cpu_client()
    if client is None:
        return
    if _native.uses_larger_pool():
        # Freeing the client waits for its own pool's work alone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
    local = client.local_devices()
    for devices in [[device] for device in local] + ([local] if len(local) > 1 else []):
        mesh = Mesh(np.array(devices), "all")
        # The script's own settings are still in force.
        with (
            contexts.using_mesh(mesh),
            jax.transfer_guard("allow"),
            jax.disable_jit(False),
            jax.log_compiles(False),
            jax.explain_cache_misses(False),
            contexts.without_cache_writes(),
        ):
            zero = jax.device_put(np.zeros((), np.int32), NamedSharding(mesh, PartitionSpec()))
            jax.jit(jax.lax.neg)(zero).block_until_ready()
