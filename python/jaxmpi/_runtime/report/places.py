"""Tells the script's own lines from those of the libraries that it calls."""

import os
import traceback
from types import FrameType

_INSTALLED = ("site-packages", "dist-packages", "<frozen", os.path.dirname(os.__file__))


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_installed(path: str) -> bool:
    return any(mark in path for mark in _INSTALLED)


def in_script(innermost: FrameType) -> FrameType | None:
    """The nearest frame that is the script's, or failing that an installed application's."""
    frames = [frame for frame, _ in traceback.walk_stack(innermost)]
    foreign = [frame for frame in frames if package_of(frame) not in ("jax", "jaxmpi")]
    own = [f for f in foreign if not is_installed(f.f_code.co_filename)]
    installed = [frame for frame in foreign if "-packages" in frame.f_code.co_filename]
    return next(iter(own or installed), None)
