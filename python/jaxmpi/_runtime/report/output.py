"""Saves what a script has written from the sudden end of a failed job."""

import contextlib
import gc
import io
import sys


def write_each_line_at_once() -> None:
    """When another rank fails this one is killed, with whatever it has not yet written."""
    with contextlib.suppress(ValueError):
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def flush_open_files() -> None:
    """As Python's own clean-up would, which a failed job does not wait for."""
    for candidate in gc.get_objects():
        if issubclass(type(candidate), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                candidate.flush()
