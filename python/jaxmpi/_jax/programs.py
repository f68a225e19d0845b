"""Tells the native code which program each executable is, so that ranks can pair its runs.

The digest of a program's code is taken before XLA compiles it, so it is the same on a rank that
loads the program from the cache. That of its function is the same too for other constants.
"""

import contextvars
import functools
import hashlib
import os
import re
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxmpi import _native
from jaxmpi._jax import calls, changes, choice, constants, internals, nans, reduced, transposes
from jaxmpi._jax.hlo import groups, outline, overlap, slices
from jaxmpi._jax.hlo.outline import Collective

_SOURCE = "jaxmpi source digest"  # Stored in serialized executables.
_SWAPPED = "jaxmpi swapped products"  # The same.
_DEVICE_IDS = "jaxmpi device ids"  # The same, for a pmap, which keeps only its local devices.
_DIGEST_BYTES = 32
_TYPES_SHOWN = 3
_TYPE_NAMES = {"s": "int", "u": "uint", "f": "float", "c": "complex", "pred": "bool"}

_followers: "weakref.WeakKeyDictionary[Any, Follower]" = weakref.WeakKeyDictionary()


class _Source(NamedTuple):
    """What is known of a program before XLA compiles it."""

    digest: bytes | None = None
    swapped: list[int] | None = None
    devices: Any = ()


_building: contextvars.ContextVar[_Source | None] = contextvars.ContextVar("building", default=None)


class Tricks(NamedTuple):
    folds_transposes: bool = False
    scatters_sums: bool = False
    overlap_bytes: int | None = None


class Follower:
    """Of one client's programs."""

    def __init__(self, job: _native.Job, *, attached: bool, tricks: Tricks | None = None) -> None:
        self._job = job
        self.tricks = tricks or Tricks()
        self._reduced = None if attached else reduced.Mode()

    def follow(self, client: Any) -> None:
        _followers[client] = self
        if self._reduced or len(client.local_devices()) > 1:
            calls.note_that_runs_take_turns()
        _install()

    def add(self, compiled: internals.Compiled, source: _Source, loaded: Any) -> _native.Program:
        collectives = outline.read(compiled.text)
        large = self.tricks.overlap_bytes
        early = overlap.plan(compiled.text, collectives, large) if large else overlap.Plan()
        facts = _facts(compiled, source, collectives, early, self._scattered(compiled, collectives))
        program = self._job.add_program(facts)
        if collectives and compiled.gives_shards and len(compiled.local_devices) < program.devices:
            nans.forbid_second_run(program.code, program.name)
        if self._reduced:
            if collectives:
                self._reduced.check(program.name, collectives, compiled.devices)
            internals.around_each_run(loaded, functools.partial(self._reduced.run, program))
        return program

    def register(self, unloaded: Any, program: _native.Program | None) -> None:
        if not self._reduced:
            internals.keep_with(unloaded, functools.partial(_native.Registration, program))

    def _scattered(
        self, compiled: internals.Compiled, collectives: list[Collective]
    ) -> dict[int, int]:
        lengths = self.tricks.scatters_sums and slices.candidates(compiled.text, collectives)
        if not lengths:
            return {}
        try:
            return slices.scattered(compiled.serialize(), lengths, len(compiled.devices))
        except jax.errors.JaxRuntimeError:  # Its constants are too large to be serialized.
            return {}


@functools.cache
def _install() -> None:
    calls.watch()
    changes.BUILD_PROGRAM.wrap_call(_build, "hlo", "backend", internals.DEVICES)
    changes.LOAD_PROGRAM.wrap(_load)
    if internals.HAS_OWN_PMAP:
        changes.BUILD_PMAP.wrap_call(_build_pmap, "hlo", "pci", "shards")
        changes.LOAD_PMAP.wrap(_load_pmap)


def _is_followed(devices: Any) -> bool:
    return devices is not None and len(devices) > 1 and len(devices.addressable_device_list) > 0


def _build(original: Callable[..., Any], module: Any, client: Any, devices: Any) -> Any:
    devices, follower = internals.as_device_list(devices), _followers.get(client)
    if not (follower and _is_followed(devices)):
        return original()
    code = internals.bytes_without_locations(module)
    swapped: list[int] = []
    if not devices.is_fully_addressable:
        if follower.tricks.folds_transposes and b"\0dot_general\0" in code:
            module, swapped = transposes.fold(module, has_callbacks=b"callback" in code)
        module = constants.protect(module)
    context = contextvars.copy_context()
    context.run(_building.set, _Source(hashlib.sha256(code).digest(), swapped, devices))
    return context.run(original, hlo=module)


def _build_pmap(original: Callable[..., Any], module: Any, call: Any, shards: Any) -> Any:
    return _build(original, module, *internals.place_of_pmap(call, shards))


def _load(original: Callable[[Any], Any], unloaded: Any) -> Any:
    return _add(original(unloaded), unloaded, *internals.place_of(unloaded), internals.describe)


def _load_pmap(original: Callable[[Any], Any], unloaded: Any) -> Any:
    client, building = unloaded.backend, (_building.get() or _Source()).devices
    ids = internals.set_default_note(unloaded, _DEVICE_IDS, [each.id for each in building])
    by_id = {device.id: device for device in client.devices()}
    devices = internals.as_device_list([by_id[each] for each in ids] or None)
    return _add(original(unloaded), unloaded, client, devices, internals.describe_pmap)


def _add(
    loaded: Any,
    unloaded: Any,
    client: Any,
    devices: Any,
    describe: Callable[[Any, Any], internals.Compiled],
) -> Any:
    if not (follower := _followers.get(client)):
        return loaded
    program = None
    if _is_followed(devices):
        compiled, built = describe(unloaded, devices), _building.get() or _Source()
        digest = internals.set_default_note(unloaded, _SOURCE, built.digest or compiled.fingerprint)
        swapped = internals.set_default_note(unloaded, _SWAPPED, built.swapped)
        program = follower.add(compiled, _Source(digest[:_DIGEST_BYTES], swapped), loaded)
    follower.register(unloaded, program)
    return loaded


def _facts(
    compiled: internals.Compiled,
    source: _Source,
    collectives: list[Collective],
    early: overlap.Plan,
    scattered: dict[int, int],
) -> _native.Program:
    digest, program = calls.digest, _native.Program()
    devices = [device.id for device in compiled.devices]
    # Files are left out, as a notebook's differ by rank.
    line = compiled.defined_at.rpartition(":")[2]
    program.name = _name(compiled)
    program.code = digest(compiled.function, devices, source.digest)
    program.function = digest(compiled.function, line, devices, compiled.splits, compiled.gives)
    program.devices, program.local_devices = len(devices), len(compiled.local_devices)
    program.first_local_device = compiled.local_devices[0].id

    program.collectives = [_in_words(each, len(devices)) for each in collectives]
    program.narrowed = digest([each.type == "bf16" for each in collectives])
    program.combined = digest([each.follows for each in collectives])
    program.swapped = digest(source.swapped)
    clues = [[each.clues[kind] for each in collectives] for kind in range(outline.CLUES)]
    program.clues = [(digest(sorted(each)), digest(each)) for each in clues]
    program.scattered = scattered
    program.early_all_reduce, program.early_products = early

    lines: dict[str, str] = {}
    for each in collectives:
        lines.setdefault(each.computation, each.source or "an unknown line")
    places = {computation: place for place, computation in enumerate(lines)}
    program.lines_of_places = list(lines.values())
    program.places = {each.name: at for each in collectives if (at := places[each.computation])}

    order = clues if len(collectives) > 1 else None
    rewrites = (program.narrowed, program.combined, program.swapped, scattered, early)
    program.outline = digest(program.collectives, order, rewrites, len(lines))
    return program


def _layout(collective: Collective, devices: int) -> str:
    """In which order the elements of a block travel. Empty for the usual one."""
    sizes = list(collective.sizes)
    if collective.split_axis is not None:
        sizes[collective.split_axis] //= len(groups.members(collective.groups, devices)[0])
    order = [axis for axis in collective.minor_to_major if sizes[axis] != 1]
    is_usual = order == sorted(order, reverse=True)
    return "" if is_usual else ",".join(str(sorted(order).index(axis)) for axis in order)


def _in_words(collective: Collective, devices: int) -> str:
    # Whether bfloat16 travels as float32 is for each rank's rewrite to decide.
    type = collective.type.replace("bf16", "f32")
    type = re.sub(r"^[a-z]+", lambda kind: _TYPE_NAMES.get(kind[0], kind[0]), type)
    words = f"{collective.kind.removeprefix('collective-')} of {type}[{collective.elements}]"
    layout = _layout(collective, devices)
    words += f" in the layout {layout}" * bool(layout)
    return words + f" with the pairs {collective.pairs}" * bool(collective.pairs)


def _name(compiled: internals.Compiled) -> str:
    """For JAX's own functions, such as the one behind `x.sum()`, it gives the line that called."""
    ours = choice.own_folders()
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
