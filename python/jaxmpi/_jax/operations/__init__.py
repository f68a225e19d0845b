"""What JAX lacks on CPUs, or on shards."""

import re
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.operations import broadcast, ragged, transfer
from jaxmpi._jax.private import names, releases

_WORDS = rb"\0(broadcast_in_dim|dot_general|fft|gather|reduce_window|scatter|sort|top_k)\0|lapack_"
_MOST_BYTES = 3 << 29  # The replacements need our pass, which XLA cannot run from 2 GiB.
_REMEDY = (
    "jaxmpi was moving this program's operations to the shards. If "
    "JAXMPI_TUNE=sharded_operations=off helps, please report the bug."
)


def add_for(client: Any, job: _native.Job, *, rewrites: bool) -> None:
    if name := names.missing_for_collectives():
        settings.explain(f"no pbroadcast or ragged_all_to_all: this JAX lacks {name}")
    else:
        broadcast.install(client, rewrites)
        ragged.install(client, rewrites)
    if name := names.missing_for_transfers():
        settings.explain(f"no device_put between processes: this JAX lacks {name}")
    elif releases.TRANSFERS.include(jax.__version__):
        transfer.install(client, job)


def on_shards(module: Any, code: bytes, least_bytes: int, has_scalapack: Callable[[], bool]) -> Any:
    """Takes StableHLO and its bytes. Gives a copy if any operation is to run on the shards."""
    if len(code) > _MOST_BYTES or not re.search(_WORDS, code):
        return module
    from jaxmpi._jax.operations.sharded import replace  # Many files, which few jobs need.

    try:
        return replace.on_shards(module, least_bytes, has_scalapack)
    except Error:
        raise
    except Exception as error:
        error.add_note(_REMEDY)
        raise
