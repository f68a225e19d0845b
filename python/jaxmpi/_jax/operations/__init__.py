"""What JAX does on accelerators but not on CPUs, made of what it does there."""

from typing import Any

import jax

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._jax import internals, releases
from jaxmpi._jax.operations import broadcast, ragged, transfer


def add_for(client: Any, job: _native.Job, *, rewrites: bool) -> None:
    if name := internals.missing_for_collectives():
        settings.explain(f"no pbroadcast or ragged_all_to_all: this JAX lacks {name}")
    else:
        broadcast.install(client, rewrites)
        ragged.install(client, rewrites)
    if name := internals.missing_for_transfers():
        settings.explain(f"no device_put between processes: this JAX lacks {name}")
    elif releases.TRANSFERS.include(jax.__version__):
        transfer.install(client, job)
