"""Tells the native code which program each executable is, so that ranks can pair its runs.

The digest of a program's code is taken before XLA compiles it, so it is the same on a rank that
loads the program from the cache. That of its function is the same too for other constants.
"""

import contextvars
import functools
import hashlib
import os
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax import changes
from jaxmpi._jax.compiler import (
    call_sites,
    callbacks,
    constants,
    hook,
    launches,
    nans,
    rewrite,
    scatters,
    single_rows,
    summary,
    transposes,
    updates,
    whole,
)
from jaxmpi._jax.compiler.attach import XlaCollectives
from jaxmpi._jax.compiler.digest import digest
from jaxmpi._jax.compiler.graph import SCALAPACK, Module
from jaxmpi._jax.compiler.groups import Groupings, ReplicaGroupings
from jaxmpi._jax.private import dispatch, executables, mlir, names
from jaxmpi._runtime.job import Job
from jaxmpi._runtime.report import whole_arrays, words
from jaxmpi._runtime.report.whole_arrays import WholeArray

_SOURCE = "jaxmpi source digest"  # Stored in serialized executables.
_SWAPPED = "jaxmpi swapped products"  # The same.
_SHARED = "jaxmpi shared constants"  # The same.
_FELL_BACK = "jaxmpi fell back"  # The same.
_DEVICE_IDS = "jaxmpi device ids"  # The same, for a pmap, which keeps only its local devices.
_DIGEST_BYTES = 32
_TYPES_SHOWN = 3
_MOST_SHOWN = 500  # Of an error's characters. MLIR's may quote a whole program.
_ONE_PROCESS = 1 << 31  # More ids than it can have.

_followers: "weakref.WeakKeyDictionary[Any, _Follower]" = weakref.WeakKeyDictionary()


class _Source(NamedTuple):
    """What is known of a program before XLA compiles it."""

    digest: bytes | None = None
    swapped: list[int] | None = None
    devices: Any = ()
    shared_constants: int = 0
    fell_back: bool = False  # Whether moving its operations to the shards has failed.
    callbacks: Sequence[Any] = ()


_building: contextvars.ContextVar[_Source | None] = contextvars.ContextVar("building", default=None)


class OnShards(NamedTuple):
    """A program of which some operations have been moved to the shards."""

    module: Any
    shared_constants: int  # A digest of those on which the ranks now have to agree.


class Tricks(NamedTuple):
    rewrites: bool
    folds_transposes: bool
    scatters_sums: bool
    overlap_bytes: int | None
    orders_depth_first: bool
    on_shards: Callable[[Any, bytes, Callable[[], bool], bool], OnShards | None] | None


class _Follower(NamedTuple):
    """Of one client's programs."""

    job: _native.Job
    of_xla: XlaCollectives
    tricks: Tricks
    ids_per_process: int
    load_scalapack: Callable[[], bool]


def follow(client: Any, job: Job, of_xla: XlaCollectives, tricks: Tricks) -> None:
    ids = (device.id for device in client.devices() if device.process_index == 1)
    per_process = min(ids, default=_ONE_PROCESS)
    follower = _Follower(job.native, of_xla, tricks, per_process, job.load_scalapack)
    _followers[client] = follower
    _native.set_ids_per_process(follower.ids_per_process)
    if len(client.local_devices()) > 1:
        call_sites.note_that_runs_take_turns()
    if tricks.rewrites:
        launches.install()
    _install()


@functools.cache
def _install() -> None:
    call_sites.watch()
    parameters = "hlo", "backend", names.DEVICES, "shape_poly_state", "host_callbacks"
    changes.BUILD_PROGRAM.wrap_call(_build, *parameters)
    changes.LOAD_PROGRAM.wrap(_load)
    if names.HAS_OWN_PMAP:
        changes.BUILD_PMAP.wrap_call(_build_pmap, "hlo", "pci", "shards")
        changes.LOAD_PMAP.wrap(_load_pmap)


def _is_addressable(devices: Any) -> bool:
    return devices is not None and len(devices.addressable_device_list) > 0


def _is_followed(devices: Any, follower: _Follower) -> bool:
    """XLA keeps a permute even on one device, and a program that is only loaded may have one."""
    if not _is_addressable(devices):
        return False
    built = _building.get()
    return len(devices) > 1 or (follower.tricks.rewrites and not (built and built.digest is None))


def _build(
    original: Callable[..., Any],
    module: Any,
    client: Any,
    devices: Any,
    polymorphism: Any = None,
    host_callbacks: Sequence[Any] = (),
) -> Any:
    devices, follower = executables.as_device_list(devices), _followers.get(client)
    if not (follower and _is_addressable(devices)):
        return original()
    if len(devices) == 1 and not (follower.tricks.rewrites and mlir.names_a_collective(module)):
        return _building_with(_Source(), original)
    code = mlir.bytes_without_locations(module)
    source = _Source(hashlib.sha256(code).digest(), [], devices)
    module = mlir.with_static_shapes(module, polymorphism)
    if len(devices) > 1 and host_callbacks:
        source = source._replace(callbacks=callbacks.watched(module, host_callbacks))
        original = functools.partial(original, host_callbacks=source.callbacks)
    if len(devices) > 1 and b"\0dynamic_update_slice\0" in code:
        module = updates.clamp_starts(module)
    if len(devices) > 1 and b"\0scatter\0" in code:
        module = single_rows.protect(scatters.narrow_indices(module, len(devices)))
    compile = functools.partial(_compile, original, follower, code)
    if not (follower.tricks.on_shards and len(devices) > 1):
        return compile(module, source)

    has_scalapack = functools.partial(_has_scalapack, follower, devices)
    spans_ranks = not devices.is_fully_addressable
    try:
        if edited := follower.tricks.on_shards(module, code, has_scalapack, spans_ranks):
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
    original: Callable[..., Any], follower: _Follower, code: bytes, module: Any, source: _Source
) -> Any:
    if not source.devices.is_fully_addressable:
        if follower.tricks.folds_transposes and b"\0dot_general\0" in code:
            module, swapped = transposes.fold(module, has_callbacks=b"callback" in code)
            source = source._replace(swapped=swapped)
        module = constants.protect(module)
    if follower.tricks.rewrites:
        module = hook.marked(module, _options(follower, source.devices))
    return _building_with(source, functools.partial(original, hlo=module))


def _has_scalapack(follower: _Follower, devices: Any) -> bool:
    """It serves programs that have one device of each process, in their order."""
    if [each.process_index for each in devices] != list(range(jax.process_count())):
        return False
    return follower.load_scalapack()


def _building_with(source: _Source, build: Callable[[], Any]) -> Any:
    context = contextvars.copy_context()
    context.run(_building.set, source)
    return context.run(build)


def _options(follower: _Follower, devices: Any) -> rewrite.Options:
    ids = [device.id for device in devices]
    if devices.is_fully_addressable:  # All ranks may share its entry in the cache.
        ids = [each % follower.ids_per_process for each in ids]
    tricks = follower.tricks
    return rewrite.Options(
        len(ids), digest(ids), tricks.scatters_sums, tricks.overlap_bytes, tricks.orders_depth_first
    )


def _build_pmap(original: Callable[..., Any], module: Any, call: Any, shards: Any) -> Any:
    return _build(original, module, *executables.place_of_pmap(call, shards))


def _load(original: Callable[[Any], Any], unloaded: Any) -> Any:
    return _add(original(unloaded), unloaded, *executables.place_of(unloaded), executables.describe)


def _load_pmap(original: Callable[[Any], Any], unloaded: Any) -> Any:
    client, building = unloaded.backend, (_building.get() or _Source()).devices
    ids = executables.set_default_note(unloaded, _DEVICE_IDS, [each.id for each in building])
    by_id = {device.id: device for device in client.devices()}
    devices = executables.as_device_list([by_id[each] for each in ids] or None)
    return _add(original(unloaded), unloaded, client, devices, executables.describe_pmap)


def _add(
    loaded: Any,
    unloaded: Any,
    client: Any,
    devices: Any,
    describe: Callable[[Any, Any], executables.Compiled],
) -> Any:
    if not (follower := _followers.get(client)):
        return loaded
    if not _is_followed(devices, follower):
        if not follower.tricks.rewrites:
            follower.of_xla.follow(loaded, unloaded, None)
        return loaded
    compiled, built = describe(unloaded, devices), _building.get() or _Source()
    code = executables.set_default_note(unloaded, _SOURCE, built.digest or compiled.fingerprint)
    swapped = executables.set_default_note(unloaded, _SWAPPED, built.swapped)
    shared = executables.set_default_note(unloaded, _SHARED, built.shared_constants)
    fell_back = executables.set_default_note(unloaded, _FELL_BACK, built.fell_back)
    source = _Source(code[:_DIGEST_BYTES], swapped, devices, shared, fell_back)

    module = Module(compiled.serialized)
    notes = rewrite.notes_of(module)
    if SCALAPACK.encode() in compiled.serialized and not _has_scalapack(follower, devices):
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
        made = notes.whole if notes else whole.among(arrays, len(devices))
        found = _whole_arrays(compiled, module, made, program.name)
        whole_arrays.note(found, is_rank_zero=client.process_index() == 0)

    is_partial = compiled.gives_shards and len(compiled.local_devices) < program.devices
    if summarized.collectives and is_partial:
        nans.forbid_second_run(program.code, program.name)
    if follower.tricks.rewrites and not arrays:
        launches.follow(loaded, program, notes, compiled.devices, follower.ids_per_process)
    else:
        follower.of_xla.follow(loaded, unloaded, program, arrays, compiled.devices)
    return loaded


def _whole_arrays(
    compiled: executables.Compiled, module: Module, made: Sequence[WholeArray], name: str
) -> list[WholeArray]:
    least = whole_arrays.least_of_interest()
    returned = [(size, type) for size, type in compiled.gives_whole if size >= least]
    if any(each.bytes >= least for each in made):
        made = whole.with_factored(made, compiled.serialized)
    found = [
        *(WholeArray(*each, "given", "") for each in compiled.takes_whole),
        *whole.with_returned(made, returned, len(compiled.devices)),
        *(whole.constants(module) if len(compiled.serialized) >= least else ()),
    ]
    return [each._replace(program=name) for each in found if each.bytes >= least]


def _facts(
    compiled: executables.Compiled, source: _Source, found: summary.Summary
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
    order = found.clues if len(found.collectives) > 1 else None
    rewrites = (found.narrowed, found.combined, program.swapped, found.scattered, found.early)
    on_shards = source.shared_constants, source.fell_back
    places = len(found.lines_of_places)
    program.outline = digest(found.collectives, order, rewrites, on_shards, places)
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
