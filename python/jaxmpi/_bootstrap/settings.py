"""The JAXMPI_* variables, read when they are needed so that a script may set them too."""

import contextlib
import math
import os
import sys
from collections.abc import Iterable, Iterator

from .errors import Error

ON = ("1", "true", "yes", "on")
OFF = ("0", "false", "no", "off")
_PREFIX = "JAXMPI_"
_NAMES = (
    "DISABLE",
    "KEY",
    "LIBRARY",
    "PROFILE",
    "REWRITE",
    "SCALAPACK",
    "SHARED_MEMORY",
    "TIMEOUT",
    "TUNE",
    "VERBOSE",
)
_NAMES_FOR_BUILDS = ("JAX_DIR", "JAX_VERSION", "XLA_DIR")
_SHORTEST_KEY = 16


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _switch(name: str, default: bool) -> bool:
    value = text(name).lower()
    if value and value not in ON + OFF:
        raise Error(f"{name}={os.environ[name]!r} is neither on nor off. Set it to 1 or 0.")
    return value in ON if value else default


def disabled() -> bool:
    return _switch("JAXMPI_DISABLE", False)


def shared_memory() -> bool:
    return _switch("JAXMPI_SHARED_MEMORY", True)


def rewrite() -> bool:
    return _switch("JAXMPI_REWRITE", True)


def verbose() -> bool:
    return _switch("JAXMPI_VERBOSE", False)


def timeout() -> float | None:
    value = text("JAXMPI_TIMEOUT")
    if not value:
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(value) < math.inf:
            return float(value)
    raise Error(
        f"JAXMPI_TIMEOUT={value!r} is not a positive number of seconds. Set one, such as 600, or "
        "unset it to wait without limit."
    )


def profile() -> str | None:
    """The folder, as an absolute path."""
    value = text("JAXMPI_PROFILE")
    if not value or value.lower() in OFF:
        return None
    if value.lower() in ON or os.path.expanduser(value).startswith("~"):
        raise Error(
            f"JAXMPI_PROFILE={value!r} must name a folder for the profile, such as ./profile."
        )
    return os.path.abspath(os.path.expanduser(value))


def key() -> str | None:
    """It is a secret, so no message may show it."""
    value = text("JAXMPI_KEY")
    if 0 < len(value) < _SHORTEST_KEY:
        raise Error(
            f"JAXMPI_KEY is too short to keep others out: it needs {_SHORTEST_KEY} characters or "
            "more. Put `export JAXMPI_KEY=$(openssl rand -hex 16)` into the job's script."
        )
    return value or None


def library() -> tuple[str, str] | None:
    """The variable in which the user named an MPI library, and the path."""
    for name in ("JAXMPI_LIBRARY", "MPITRAMPOLINE_LIB"):
        if text(name):
            return name, os.path.expanduser(text(name))
    return None


def collectives_variable() -> str | None:
    return text("JAX_CPU_COLLECTIVES_IMPLEMENTATION").lower() or None


def check_all() -> None:
    for read in (disabled, shared_memory, rewrite, verbose, timeout, profile, key):
        read()


def nearest(name: str, known: Iterable[str]) -> str:
    import difflib

    return difflib.get_close_matches(name, known, 1, cutoff=0)[0]


def misspellings() -> list[str]:
    """A warning for each variable that looks like one of ours, but is none."""
    known = _NAMES + _NAMES_FOR_BUILDS
    warnings = []
    for name in sorted(os.environ):
        if name.upper().startswith(_PREFIX) and name not in [_PREFIX + each for each in known]:
            meant = nearest(name[len(_PREFIX) :].upper(), known)
            warnings.append(
                f"{name} is no setting and is ignored. The nearest is {_PREFIX}{meant}."
            )
    return warnings


@contextlib.contextmanager
def temporarily(**values: str) -> Iterator[None]:
    """Sets variables for native code to read, without leaving them to the script's children."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def say(message: str) -> None:
    """One write, so that the lines of several ranks do not mix."""
    if sys.stderr:
        sys.stderr.write(f"jaxmpi: {message}\n")
        sys.stderr.flush()


def explain(decision: str) -> None:
    if verbose():
        say(f"[pid {os.getpid()}] {decision}")
