"""Edits a program that JAX is about to compile, and marks it for our pass.

The digest of its code is taken here, before XLA compiles it. So the digest is the same on a rank
that loads the program from the cache.
"""

import contextvars
import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence

import jax
from jax.extend.mlir import ir

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.compiler import hook, rewrite
from jaxmpi._jax.compiler.identity.digest import digest
from jaxmpi._jax.compiler.stablehlo_rewrites import (
    constants,
    scatters,
    single_rows,
    transposes,
    updates,
)
from jaxmpi._jax.private import executables, mlir
from jaxmpi._jax.private.protocols import (
    Client,
    DeviceList,
    HostCallback,
    Loaded,
    PmapCall,
    PmapShards,
    ShapePolymorphism,
)
from jaxmpi._jax.programs import callbacks
from jaxmpi._jax.programs.follower import (
    Follower,
    Source,
    being_built,
    followers,
    has_scalapack_for,
    is_addressable,
)
from jaxmpi._runtime.report import words

_MOST_SHOWN = 500  # Of an error's characters. MLIR's may quote a whole program.


def build(
    original: Callable[..., Loaded],
    module: ir.Module,
    client: Client,
    given_devices: Iterable[jax.Device] | None,
    polymorphism: ShapePolymorphism | None = None,
    host_callbacks: Sequence[HostCallback] = (),
) -> Loaded:
    devices, follower = executables.as_device_list(given_devices), followers.get(client)
    if devices is None or not (follower and is_addressable(devices)):
        return original()
    if len(devices) == 1 and not (
        follower.optimizations.rewrites and mlir.names_a_collective(module)
    ):
        return _building_with(Source(), original)
    code = mlir.bytes_without_locations(module)
    source = Source(hashlib.sha256(code).digest(), [], devices)
    module = mlir.with_static_shapes(module, polymorphism)
    if len(devices) > 1 and host_callbacks:
        source = source._replace(callbacks=callbacks.watched(module, host_callbacks))
        original = functools.partial(original, host_callbacks=source.callbacks)
    if len(devices) > 1 and b"\0dynamic_update_slice\0" in code:
        module = updates.clamp_starts(module)
    if len(devices) > 1 and b"\0scatter\0" in code:
        module = single_rows.protect(scatters.narrow_indices(module, len(devices)))
    compile = functools.partial(_compile, original, follower, devices, code)
    if not (follower.optimizations.on_shards and len(devices) > 1):
        return compile(module, source)

    has_scalapack = functools.partial(has_scalapack_for, follower, devices)
    spans_ranks = not devices.is_fully_addressable
    try:
        if edited := follower.optimizations.on_shards(module, code, has_scalapack, spans_ranks):
            return compile(edited.module, source._replace(shared_constants=edited.shared_constants))
    except Error:
        raise
    except Exception as error:
        failure = words.one_line(f"{type(error).__name__}: {error}"[:_MOST_SHOWN])
    else:
        return compile(module, source)
    executable = compile(module, source._replace(fell_back=True))  # If it raises, so would JAX.
    settings.say(
        f"`{mlir.name_of(module)}` is compiled XLA's way, which may take more time and memory, "
        f"because moving its operations to the shards failed. Please report this bug: {failure}"
    )
    return executable


def _compile(
    original: Callable[..., Loaded],
    follower: Follower,
    devices: DeviceList,
    code: bytes,
    module: ir.Module,
    source: Source,
) -> Loaded:
    if not devices.is_fully_addressable:
        if follower.optimizations.folds_transposes and b"\0dot_general\0" in code:
            module, swapped = transposes.fold(module, has_callbacks=b"callback" in code)
            source = source._replace(swapped=swapped)
        module = constants.protect(module)
    if follower.optimizations.rewrites:
        module = hook.marked(module, _options(follower, devices))
    return _building_with(source, functools.partial(original, hlo=module))


def _building_with(source: Source, build: Callable[[], Loaded]) -> Loaded:
    context = contextvars.copy_context()
    context.run(being_built.set, source)
    return context.run(build)


def _options(follower: Follower, devices: DeviceList) -> rewrite.Options:
    ids = [device.id for device in devices]
    if devices.is_fully_addressable:  # All ranks may share its entry in the cache.
        ids = [each % follower.ids_per_process for each in ids]
    optimizations = follower.optimizations
    return rewrite.Options(
        len(ids),
        digest(ids),
        optimizations.scatters_sums,
        optimizations.overlap_bytes,
        optimizations.orders_depth_first,
        optimizations.narrows_bfloat16,
    )


def build_pmap(
    original: Callable[..., Loaded], module: ir.Module, call: PmapCall, shards: PmapShards
) -> Loaded:
    return build(original, module, *executables.place_of_pmap(call, shards))
