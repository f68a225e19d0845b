"""What the script did before initialize(): which collectives it chose, and where it used JAX."""

import os
import sys
import traceback

import jax

from jaxmpi._bootstrap import launchers, settings
from jaxmpi._jax import internals

_updated_by_user = False
first_use: str | None = None  # The script's line that made a client outside any JAX job.


def watch() -> None:
    """JAX's default is gloo, so only an update tells a choice of gloo from no choice."""

    def updated(_: str | None) -> None:
        global _updated_by_user
        _updated_by_user = True

    global _updated_by_user
    internals.on_collectives_update(updated)
    _updated_by_user = False


def chosen() -> str | None:
    """The implementation that the user asked for, if any."""
    value = internals.collectives()
    if _updated_by_user or value != "gloo" or internals.has_old_switch_for_gloo():
        return value or "none"
    return settings.collectives_variable()


def select_mpi() -> None:
    global _updated_by_user
    before = _updated_by_user
    jax.config.update(internals.COLLECTIVES, "mpi")
    _updated_by_user = before


def own_folders() -> tuple[str, ...]:
    """Of JAX and jaxmpi: a line in one of these is not the script's."""
    return tuple(package.__path__[0] + os.sep for package in (jax, sys.modules["jaxmpi"]))


def note_first_use() -> None:
    global first_use
    if not launchers.detect():
        return
    ours = own_folders()
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(ours)]
    installed = ("site-packages", "<frozen", os.path.dirname(os.__file__))
    scripts = [frame for frame in frames if not any(mark in frame.filename for mark in installed)]
    for frame in (scripts or frames)[-1:]:
        first_use = f"{frame.filename}:{frame.lineno} (`{frame.line}`)"
