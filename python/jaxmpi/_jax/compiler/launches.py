"""Tells the native code of each run that JAX launches, with no help from jaxlib's symbols.

xla_overlay/ffi/launches.h says how a run's calls then find it.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxmpi import _native
from jaxmpi._jax import changes
from jaxmpi._jax.compiler.digest import digest
from jaxmpi._jax.compiler.groups import Grouping
from jaxmpi._jax.compiler.rewrite import Notes
from jaxmpi._jax.private import dispatch, executables


class _Executable:
    """What JAX's fast path unflattens this into is its one child, and the run is then noted."""

    def __init__(self, native: object, has_collectives: bool, has_callbacks: bool) -> None:
        self.native, self.has_collectives, self.has_callbacks = (
            native,
            has_collectives,
            has_callbacks,
        )

    def may_take_fast_path(self) -> bool:
        """A callback could start another call on the thread before the run has begun."""
        return not self.has_collectives or (
            not self.has_callbacks
            and _native.may_take_fast_path(self.native)
            and _native.allow_collectives_in_fast_path()
        )


# By the id of JAX's executable, which keeps ours alive.
_executables: "weakref.WeakValueDictionary[int, _Executable]" = weakref.WeakValueDictionary()


@functools.cache
def install() -> None:
    for name, handler in _native.handlers().items():
        jax.ffi.register_ffi_target(name, handler, platform="cpu")
    jax.tree_util.register_pytree_node(
        _Executable, lambda executable: ([0], executable.native), _native.note_launched
    )
    changes.FAST_PATH.wrap(_fast_path)


def follow(
    loaded: Any,
    program: _native.Program,
    notes: Notes | None,
    devices: Sequence[Any],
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
    executable = _Executable(native, notes is not None, executables.has_callbacks(loaded))
    _executables[id(loaded.xla_executable)] = executable
    loaded.xla_executable.keep_alive(executable)
    executables.choose_run_ids(loaded, functools.partial(_native.announce_launch, native))


def _is_local(device: Any) -> bool:
    return bool(device.process_index == device.client.process_index())


def _route(
    grouping: Grouping, place: int, members: Sequence[tuple[int, int]]
) -> tuple[list[tuple[int, int]], int, int | None, list[int]]:
    group = next((each for each in grouping.groups if place in each), [place])
    index = group.index(place)
    source = next((source for source, target in grouping.pairs if target == index), None)
    targets = [target for source, target in grouping.pairs if source == index]
    return [members[each] for each in group], index, source, targets


def _fast_path(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """JAX keeps what this returns for later calls, which it makes from C++. None for none."""
    data = original(*args, **kwargs)
    if not (executable := _executables.get(id(data.xla_executable))):
        return data
    if not executable.may_take_fast_path():
        return None
    _, outer = dispatch.flatten_for_dispatch()(executable)
    return data._replace(out_pytree_def=outer.compose(data.out_pytree_def))
