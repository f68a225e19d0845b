"""Follows each program from the moment when JAX builds it until it can run.

`building` edits it before XLA compiles it. `loading` then tells the native code what it is: through
`routes` if our pass has rewritten it, and else through `attach`. `callbacks` and `nans` keep an
error in one device's run from leaving the others waiting.
"""

import functools

from jaxmpi import _native
from jaxmpi._jax import changes, pairing
from jaxmpi._jax.private import names
from jaxmpi._jax.private.protocols import Client
from jaxmpi._jax.programs import building, loading, routes
from jaxmpi._jax.programs.attach import XlaCollectives
from jaxmpi._jax.programs.follower import (
    Follower,
    OnShards,
    Optimizations,
    followers,
)
from jaxmpi._runtime.job import Job

__all__ = ["OnShards", "Optimizations", "follow"]

_ONE_PROCESS = 1 << 31  # More ids than it can have.


def follow(client: Client, job: Job, of_xla: XlaCollectives, optimizations: Optimizations) -> None:
    ids = (device.id for device in client.devices() if device.process_index == 1)
    per_process = min(ids, default=_ONE_PROCESS)
    follower = Follower(job.native, of_xla, optimizations, per_process, job.load_scalapack)
    followers[client] = follower
    _native.set_ids_per_process(follower.ids_per_process)
    if len(client.local_devices()) > 1:
        pairing.note_that_runs_take_turns()
    if optimizations.rewrites:
        routes.register_handlers()
    _install()


@functools.cache
def _install() -> None:
    pairing.watch_calls()
    parameters = "hlo", "backend", names.DEVICES, "shape_poly_state", "host_callbacks"
    changes.BUILD_PROGRAM.wrap_call(building.build, *parameters)
    changes.LOAD_PROGRAM.wrap(loading.load)
    if names.HAS_OWN_PMAP:
        changes.BUILD_PMAP.wrap_call(building.build_pmap, "hlo", "pci", "shards")
        changes.LOAD_PMAP.wrap(loading.load_pmap)
