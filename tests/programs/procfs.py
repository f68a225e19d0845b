"""Reads /proc, where a process, a thread or a descriptor can go as soon as it is listed."""

import contextlib
import glob
from pathlib import Path


def read_each(pattern, read):
    """What `read` gives for each path under /proc that matches and can still be read."""
    found = {}
    for path in map(Path, glob.glob(f"/proc/{pattern}")):
        with contextlib.suppress(OSError):
            found[path] = read(path)
    return found
