"""Tells the native handlers with which devices each collective of an executable is made."""

import functools
from collections.abc import Sequence

import jax

from jaxmpi import _native
from jaxmpi._jax import pairing
from jaxmpi._jax.compiler.hlo.groups import Grouping
from jaxmpi._jax.compiler.identity.digest import digest
from jaxmpi._jax.compiler.rewrite import Notes
from jaxmpi._jax.private.protocols import Loaded


@functools.cache
def register_handlers() -> None:
    for name, handler in _native.handlers().items():
        jax.ffi.register_ffi_target(name, handler, platform="cpu")


def add_executable(
    loaded: Loaded,
    program: _native.Program,
    notes: Notes | None,
    devices: Sequence[jax.Device],
    ids_per_process: int,
) -> None:
    """Without notes, the program has no collectives."""
    members = [divmod(device.id, ids_per_process) for device in devices] if notes else []
    own = [(place, each) for place, each in enumerate(devices) if _is_local(each)] if notes else []
    routes = {
        device.id: [_route(each, place, members) for each in (notes.groupings if notes else ())]
        for place, device in own
    }
    numbering = digest(loaded.xla_executable.fingerprint, [device.id for device in devices])
    native = _native.add_executable(program, notes.key if notes else 0, numbering, routes)
    pairing.follow_launches(loaded, native, has_collectives=notes is not None)


def _is_local(device: jax.Device) -> bool:
    return bool(device.process_index == device.client.process_index())


def _route(
    grouping: Grouping, place: int, members: Sequence[tuple[int, int]]
) -> tuple[list[tuple[int, int]], int, int | None, list[int]]:
    """A device's group, its index there, and for a permute its source and its targets."""
    group = next((each for each in grouping.groups if place in each), [place])
    index = group.index(place)
    source = next((source for source, target in grouping.pairs if target == index), None)
    targets = [target for source, target in grouping.pairs if source == index]
    return [members[each] for each in group], index, source, targets
