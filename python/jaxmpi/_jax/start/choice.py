"""What the script did before initialize(): which collectives it chose, and where it used JAX."""

import sys
import traceback

import jax

from jaxmpi._bootstrap import launchers, settings
from jaxmpi._jax.private import distributed
from jaxmpi._runtime.report import places

_updated_by_user = False
first_use: str | None = None  # The script's line that made a client outside any JAX job.


def watch() -> None:
    """JAX's default is gloo, so only an update tells a choice of gloo from no choice."""

    def updated(_: str | None) -> None:
        global _updated_by_user
        _updated_by_user = True

    global _updated_by_user
    distributed.on_collectives_update(updated)
    _updated_by_user = False


def chosen() -> str | None:
    """The implementation that the user asked for, if any."""
    value = distributed.collectives()
    if _updated_by_user or value != "gloo" or distributed.has_old_switch_for_gloo():
        return value or "none"
    return settings.collectives_variable()


def select(collectives: str) -> None:
    """This is not taken for an update by the user."""
    global _updated_by_user
    before = _updated_by_user
    jax.config.update(distributed.COLLECTIVES, collectives)
    _updated_by_user = before


def forget_selection() -> None:
    if not _updated_by_user and not settings.collectives_variable():
        select("gloo")


def note_first_use() -> None:
    global first_use
    if launchers.detect() and (frame := places.in_script(sys._getframe())):
        (line,) = traceback.extract_stack(frame, 1)
        first_use = f"{line.filename}:{line.lineno} (`{line.line}`)"
