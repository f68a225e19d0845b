"""Tells the native code which program an executable is, however JAX came by it.

It may have been compiled just now, found in the cache, or serialized by an earlier job.
"""

import os
import traceback
from collections.abc import Callable, Sequence
from typing import TypeVar

from jaxmpi import _native
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.compiler import rewrite
from jaxmpi._jax.compiler.hlo.graph import SCALAPACK, Module
from jaxmpi._jax.compiler.hlo.groups import Groupings, ReplicaGroupings
from jaxmpi._jax.compiler.identity import replicated, summary
from jaxmpi._jax.compiler.identity.digest import digest
from jaxmpi._jax.private import dispatch, executables, names
from jaxmpi._jax.private.protocols import (
    Client,
    DeviceList,
    Loaded,
    Unloaded,
    UnloadedJit,
    UnloadedPmap,
)
from jaxmpi._jax.programs import callbacks, nans, routes
from jaxmpi._jax.programs.follower import (
    Follower,
    Source,
    being_built,
    followers,
    has_scalapack_for,
    is_addressable,
)
from jaxmpi._runtime.report import whole_arrays
from jaxmpi._runtime.report.whole_arrays import WholeArray

# Serialized executables hold notes under these keys, so they must stay as they are.
_SOURCE = "jaxmpi source digest"
_SWAPPED = "jaxmpi swapped products"
_SHARED = "jaxmpi shared constants"
_FELL_BACK = "jaxmpi fell back"
_DEVICE_IDS = "jaxmpi device ids"  # For a pmap, which keeps only its local devices.
_DIGEST_BYTES = 32
_TYPES_SHOWN = 3

_Unloaded = TypeVar("_Unloaded", bound=Unloaded)


def _is_followed(devices: DeviceList, follower: Follower) -> bool:
    """XLA keeps a permute even on one device, and a program that is only loaded may have one."""
    if not is_addressable(devices):
        return False
    built = being_built.get()
    return len(devices) > 1 or (
        follower.optimizations.rewrites and not (built and built.digest is None)
    )


def load(original: Callable[[UnloadedJit], Loaded], unloaded: UnloadedJit) -> Loaded:
    return _add(original(unloaded), unloaded, *executables.place_of(unloaded), executables.describe)


def load_pmap(original: Callable[[UnloadedPmap], Loaded], unloaded: UnloadedPmap) -> Loaded:
    client, building = unloaded.backend, (being_built.get() or Source()).devices or ()
    ids = executables.set_default_note(unloaded, _DEVICE_IDS, [each.id for each in building])
    by_id = {device.id: device for device in client.devices()}
    devices = executables.as_device_list([by_id[each] for each in ids] or None)
    return _add(original(unloaded), unloaded, client, devices, executables.describe_pmap)


def _add(
    loaded: Loaded,
    unloaded: _Unloaded,
    client: Client,
    devices: DeviceList | None,
    describe: Callable[[_Unloaded, DeviceList], executables.Compiled],
) -> Loaded:
    if not (follower := followers.get(client)):
        return loaded
    if devices is None or not _is_followed(devices, follower):
        if not follower.optimizations.rewrites:
            follower.of_xla.follow(loaded, unloaded, None)
        return loaded
    compiled, built = describe(unloaded, devices), being_built.get() or Source()
    code = executables.set_default_note(unloaded, _SOURCE, built.digest or compiled.fingerprint)
    swapped = executables.set_default_note(unloaded, _SWAPPED, built.swapped)
    shared = executables.set_default_note(unloaded, _SHARED, built.shared_constants)
    fell_back = executables.set_default_note(unloaded, _FELL_BACK, built.fell_back)
    source = Source(code[:_DIGEST_BYTES], swapped, devices, shared, fell_back)

    module = Module(compiled.serialized)
    notes = rewrite.notes_of(module)
    if SCALAPACK.encode() in compiled.serialized and not has_scalapack_for(follower, devices):
        raise Error(
            "this executable needs ScaLAPACK, and one device of each rank in their order. Run "
            "`jaxmpi doctor`, or compile it again here."
        )
    kind = ReplicaGroupings if names.HAS_OWN_PMAP else Groupings
    arrays = [] if notes else summary.arrays_of(module, kind(len(devices)))
    summarized = notes.summary if notes else summary.summarize(arrays)
    program = _facts(compiled, source, summarized)
    places = summary.places_of(arrays)
    program.places = {
        each.instruction.message.name: at
        for each in arrays
        if (at := places[each.instruction.parent])
    }
    program = follower.job.add_program(program)
    callbacks.note_program(built.callbacks, module, program.name)
    if len(devices) > 1:
        made = notes.replicated if notes else replicated.among(arrays, len(devices))
        found = _replicated_arrays(compiled, module, made, program.name)
        whole_arrays.note(found, is_rank_zero=client.process_index() == 0)

    is_partial = compiled.gives_shards and len(compiled.local_devices) < program.devices
    if summarized.collectives and is_partial:
        nans.forbid_second_run(program.code, program.name)
    if follower.optimizations.rewrites and not arrays:
        routes.add_executable(loaded, program, notes, compiled.devices, follower.ids_per_process)
    else:
        follower.of_xla.follow(loaded, unloaded, program, arrays, compiled.devices)
    return loaded


def _replicated_arrays(
    compiled: executables.Compiled, module: Module, made: Sequence[WholeArray], name: str
) -> list[WholeArray]:
    least = whole_arrays.least_of_interest()
    returned = [(size, type) for size, type in compiled.gives_replicated if size >= least]
    if any(each.bytes >= least for each in made):
        made = replicated.with_factored(made, compiled.serialized)
    found = [
        *(WholeArray(*each, "given", "") for each in compiled.takes_replicated),
        *replicated.with_returned(made, returned, len(compiled.devices)),
        *(replicated.constants(module) if len(compiled.serialized) >= least else ()),
    ]
    return [each._replace(program=name) for each in found if each.bytes >= least]


def _facts(
    compiled: executables.Compiled, source: Source, found: summary.Summary
) -> _native.Program:
    program, devices = _native.Program(), [device.id for device in compiled.devices]
    # Files are left out, as a notebook's differ by rank.
    line = compiled.defined_at.rpartition(":")[2]
    program.name = _name(compiled)
    program.code = digest(compiled.function, devices, source.digest)
    program.function = digest(compiled.function, line, devices, compiled.splits, compiled.gives)
    program.devices, program.local_devices = len(devices), len(compiled.local_devices)
    program.first_local_device = compiled.local_devices[0].id
    program.swapped = digest(source.swapped)
    program.shared_constants, program.fell_back = source.shared_constants, source.fell_back
    for field, value in found._asdict().items():
        setattr(program, field, value)
    order = found.sequences if len(found.collectives) > 1 else None
    rewrites = (found.narrowed, found.combined, program.swapped, found.scattered, found.early)
    on_shards = source.shared_constants, source.fell_back
    places = len(found.lines_of_places)
    program.structure = digest(found.collectives, order, rewrites, on_shards, places)
    return program


def _name(compiled: executables.Compiled) -> str:
    """For JAX's own functions, such as the one behind `x.sum()`, it gives the line that called."""
    ours = dispatch.own_folders()
    place = os.path.basename(compiled.defined_at)
    if not place or compiled.defined_at.startswith(ours):
        callers = (
            f"first called at {os.path.basename(frame.f_code.co_filename)}:{line}"
            for frame, line in traceback.walk_stack(None)
            if not frame.f_code.co_filename.startswith((*ours, "<frozen"))
        )
        place = next(callers, place)
    shown = compiled.takes[:_TYPES_SHOWN] + ["..."] * (len(compiled.takes) > _TYPES_SHOWN)
    name = f"`{compiled.function}` ({place}, on {', '.join(shown) or 'nothing'})"
    return name.encode(errors="replace").decode()
