"""Tells the native code of each run that JAX launches, with no help from jaxlib's symbols.

xla_overlay/pairing/launches.h says how a run's calls then find it.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi import _native
from jaxmpi._jax import changes
from jaxmpi._jax.pairing import hooks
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


def follow_launches(loaded: Any, native: object, *, has_collectives: bool) -> None:
    """`loaded` is JAX's executable, and `native` what `_native.add_executable` gave for it."""
    if not hooks.are_wanted():
        return  # Each run is then noted when it begins.
    _install()
    executable = _Executable(native, has_collectives, executables.has_callbacks(loaded))
    _executables[id(loaded.xla_executable)] = executable
    loaded.xla_executable.keep_alive(executable)
    executables.choose_run_ids(loaded, functools.partial(_native.announce_launch, native))


@functools.cache
def _install() -> None:
    jax.tree_util.register_pytree_node(
        _Executable, lambda executable: ([0], executable.native), _native.note_launched
    )
    changes.FAST_PATH.wrap(_fast_path)


def _fast_path(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """JAX keeps what this returns for later calls, which it makes from C++. None for none."""
    data = original(*args, **kwargs)
    if not (executable := _executables.get(id(data.xla_executable))):
        return data
    if not executable.may_take_fast_path():
        return None
    _, outer = dispatch.flatten_for_dispatch()(executable)
    return data._replace(out_pytree_def=outer.compose(data.out_pytree_def))
