"""Tells the native code which program each executable is, so that ranks can match its calls.

A program's digest is taken before XLA compiles it, so it is the same on a rank that loads the
program from the cache. Its family is the same too for versions with other constants.
"""

import contextvars
import functools
import hashlib
import os
import re
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxmpi import _native
from jaxmpi._jax import changes, choice, internals, reduced, transposes
from jaxmpi._jax.hlo import outline, overlap, slices
from jaxmpi._jax.hlo.outline import Collective

_SOURCE = "jaxmpi source digest"  # Stored in serialized executables.
_DEVICE_IDS = "jaxmpi device ids"  # The same, for a pmap, which keeps only its local devices.
_HAS_COLLECTIVES = b" with collectives"
_COLLECTIVES_IN_SOURCE = (
    b"\0all_gather\0",
    b"\0all_reduce\0",
    b"\0all_to_all\0",
    b"\0reduce_scatter\0",
)
_TYPES_SHOWN = 3
_TYPE_NAMES = {"s": "int", "u": "uint", "f": "float", "c": "complex", "pred": "bool"}

_followers: "weakref.WeakKeyDictionary[Any, Follower]" = weakref.WeakKeyDictionary()
# The digest and the devices of the program that this thread is compiling.
_building: contextvars.ContextVar[tuple[bytes | None, Any]] = contextvars.ContextVar(
    "building", default=(None, None)
)


class Tricks(NamedTuple):
    folds_transposes: bool = False
    scatters_sums: bool = False
    overlap_bytes: int | None = None


class Follower:
    """Of one client's programs. XLA itself keeps those within one process in order."""

    def __init__(
        self,
        job: _native.Job,
        *,
        attached: bool,
        within_process: bool = False,
        tricks: Tricks | None = None,
    ) -> None:
        self._job, self._within_process = job, within_process
        self.tricks = tricks or Tricks()
        self._reduced = None if attached else reduced.Mode()

    def follow(self, client: Any) -> None:
        _followers[client] = self
        _install()

    def wants(self, devices: Any) -> bool:
        spans_ranks = not devices.is_fully_addressable and len(devices.addressable_device_list)
        return bool(spans_ranks or self._within_process)

    def add(self, compiled: internals.Compiled, source: bytes, loaded: Any) -> None:
        collectives = outline.read(compiled.text)
        if not collectives and not source.endswith(_HAS_COLLECTIVES):
            return
        large = self.tricks.overlap_bytes
        early = overlap.plan(compiled.text, collectives, large) if large else overlap.Plan()
        facts = _facts(compiled, source, collectives, early, self._scattered(compiled, collectives))
        program = self._job.add_program(**facts)
        if self._reduced:
            self._reduced.check(facts["name"], collectives, compiled.devices)
            internals.around_each_run(loaded, functools.partial(self._reduced.run, program))
            return
        # XLA works out a collective of constants itself, such as that of `v * rank` on rank 0. The
        # ranks must then still meet, in case another has kept the collective.
        processes = dict.fromkeys(each.process_index for each in compiled.devices)
        meeting = [] if collectives else list(processes)
        compiled.keep_alive(_native.Registration(program, compiled.ask_code_size, meeting))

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
    changes.BUILD_PROGRAM.wrap_call(_build, "hlo", "backend", internals.DEVICES)
    changes.LOAD_PROGRAM.wrap(_load)
    if internals.HAS_OWN_PMAP:
        changes.BUILD_PMAP.wrap_call(_build_pmap, "hlo", "pci", "shards")
        changes.LOAD_PMAP.wrap(_load_pmap)


def _follower_of(client: Any, devices: Any) -> Follower | None:
    follower = _followers.get(client)
    return follower if follower and devices is not None and follower.wants(devices) else None


def _build(original: Callable[..., Any], module: Any, client: Any, devices: Any) -> Any:
    devices = internals.as_device_list(devices)
    if not (follower := _follower_of(client, devices)):
        return original()
    code = internals.bytes_without_locations(module)
    has_collectives = any(name in code for name in _COLLECTIVES_IN_SOURCE)
    digest = hashlib.sha256(code).digest() + _HAS_COLLECTIVES * has_collectives
    if follower.tricks.folds_transposes and b"\0dot_general\0" in code:
        module = transposes.fold(module)
    context = contextvars.copy_context()
    context.run(_building.set, (digest, devices))
    return context.run(original, hlo=module)


def _build_pmap(original: Callable[..., Any], module: Any, call: Any, shards: Any) -> Any:
    return _build(original, module, *internals.place_of_pmap(call, shards))


def _load(original: Callable[[Any], Any], unloaded: Any) -> Any:
    return _add(original(unloaded), unloaded, *internals.place_of(unloaded), internals.describe)


def _load_pmap(original: Callable[[Any], Any], unloaded: Any) -> Any:
    client, building = unloaded.backend, _building.get()[1] or ()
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
    if follower := _follower_of(client, devices):
        compiled = describe(unloaded, devices)
        source = _building.get()[0] or compiled.fingerprint
        follower.add(compiled, internals.set_default_note(unloaded, _SOURCE, source), loaded)
    return loaded


def _digest(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) or 1


def _facts(
    compiled: internals.Compiled,
    source: bytes,
    collectives: list[Collective],
    early: overlap.Plan,
    scattered: dict[int, int],
) -> dict[str, Any]:
    thread = threading.current_thread()
    function, line = compiled.function, compiled.defined_at.rpartition(":")[2]
    devices = [device.id for device in compiled.devices]
    calls = list(map(_in_words, collectives))
    narrowed = _digest([each.type == "bf16" for each in collectives])
    clues = [[each.clues[kind] for each in collectives] for kind in range(outline.CLUES)]
    # A lambda has no name but its line. Files are left out, as a notebook's differ by rank.
    identity = (function, line * (function == "<lambda>"))
    types = (compiled.takes, compiled.splits, compiled.gives)
    return {
        "name": _name(compiled),
        "digest": _digest(identity, devices, source, calls, narrowed, clues[-1], early, scattered),
        "family": _digest(function, line, devices, types, thread.name),
        "from_main_thread": thread is threading.main_thread(),
        "local_devices": compiled.local_devices,
        "collectives": calls,
        "narrowed": narrowed,
        "combined": _digest([each.follows for each in collectives]),
        "clues": [(_digest(sorted(each)), _digest(each)) for each in clues],
        "scattered": scattered,
        "early_all_reduce": early.all_reduce,
        "early_products": early.products,
    }


def _in_words(collective: Collective) -> str:
    # Whether bfloat16 travels as float32 is for each rank's rewrite to decide.
    type = collective.type.replace("bf16", "f32")
    type = re.sub(r"^[a-z]+", lambda kind: _TYPE_NAMES.get(kind[0], kind[0]), type)
    words = f"{collective.kind.removeprefix('collective-')} of {type}[{collective.elements}]"
    words += f" in the layout {collective.layout}" * bool(collective.layout)
    return words + f" with the pairs {collective.pairs}" * bool(collective.pairs)


def _name(compiled: internals.Compiled) -> str:
    """For JAX's own functions, such as the one behind `x.sum()`, it gives the line that called."""
    ours = choice.own_folders()
    place = os.path.basename(compiled.defined_at)
    if not place or compiled.defined_at.startswith(ours):
        callers = (
            f"called at {os.path.basename(frame.f_code.co_filename)}:{line}"
            for frame, line in traceback.walk_stack(None)
            if not frame.f_code.co_filename.startswith((*ours, "<frozen"))
        )
        place = next(callers, place)
    shown = compiled.takes[:_TYPES_SHOWN] + ["..."] * (len(compiled.takes) > _TYPES_SHOWN)
    name = f"`{compiled.function}` ({place}, on {', '.join(shown) or 'nothing'})"
    return name.encode(errors="replace").decode()
