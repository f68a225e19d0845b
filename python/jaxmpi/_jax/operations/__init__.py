"""What JAX lacks on CPUs, or on shards."""

import functools
from collections.abc import Callable

import jax
from jax.extend.mlir import ir

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._jax.compiler.identity.digest import digest
from jaxmpi._jax.operations import broadcast, ragged, transfer
from jaxmpi._jax.private import names, releases
from jaxmpi._jax.private.protocols import Client
from jaxmpi._jax.programs import OnShards
from jaxmpi._runtime import tuning

_MOST_BYTES = 3 << 29  # The replacements need our pass, which XLA cannot run from 2 GiB.


def add_for(client: Client, job: _native.Job, *, rewrites: bool) -> None:
    if name := names.missing_for_collectives():
        settings.explain(f"no pbroadcast or ragged_all_to_all: this JAX lacks {name}")
    else:
        broadcast.install(client, rewrites)
        ragged.install(client, rewrites)
    if name := names.missing_for_transfers():
        settings.explain(f"no device_put between processes: this JAX lacks {name}")
    elif releases.TRANSFERS.include(jax.__version__):
        transfer.install(client, job)


def on_shards(
    module: ir.Module, code: bytes, has_scalapack: Callable[[], bool], spans_ranks: bool
) -> OnShards | None:
    """Takes StableHLO and its bytes. Gives None if no operation is to run on the shards."""
    if len(code) > _MOST_BYTES:
        return None
    # These are many files, which a job that compiles nothing for several devices never needs.
    from jaxmpi._jax.operations.sharded import branches, comparison, replace
    from jaxmpi._jax.operations.sharded.loops import marking

    knobs = tuning.value("sharded_bytes"), tuning.value("whole_array_bytes")
    limits = comparison.Limits(*knobs, has_scalapack)
    steps: list[Callable[[ir.Module], OnShards | None]] = []
    if b"\0while\0" in code and b"\0reduce\0" in code:
        steps.append(marking.mark)
    if b"callback" in code:
        steps.append(lambda module: branches.keep_sharded(module, limits, spans_ranks=spans_ranks))
    steps.append(lambda module: replace.on_shards(module, limits, spans_ranks=spans_ranks))
    digests = []
    for step in steps:
        if edited := step(module):
            module = edited.module
            digests.append(edited.shared_constants)
    return OnShards(module, functools.reduce(digest, digests)) if digests else None
