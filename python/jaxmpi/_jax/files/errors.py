"""Turns what goes wrong with a file into a jaxmpi.Error that is of Python's own class too.

The other modules of this folder raise Python's classes, with a clause and a remedy. The group
catches these and the libraries' errors alike, and raises the result on all processes.
"""

import builtins
import errno
import functools
from collections.abc import Callable
from typing import NamedTuple

from jaxmpi._bootstrap.errors import Error

# The first that fits is taken.
_KINDS = (
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    OSError,
    ModuleNotFoundError,
    ImportError,
    KeyError,
    MemoryError,
    TypeError,
    ValueError,
)
_NO_ROOM = "Free some space, or choose another folder."
_NO_RIGHT = "Check the permissions of the file and of its folder."
_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.EROFS: "Choose another folder.",
    errno.EACCES: _NO_RIGHT,
    errno.EPERM: _NO_RIGHT,
}


class Failure(NamedTuple):
    """An error in a form that can travel between processes."""

    kind: str | None
    errno: int | None
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        kind = next((each.__name__ for each in _KINDS if isinstance(error, each)), None)
        number = getattr(error, "errno", None)
        # The text of a KeyError is in quotes, and that of some others is empty.
        cause = str(error.args[0]) if len(error.args) == 1 else str(error) or repr(error)
        if number in _REMEDIES:
            cause = f"{cause.rstrip('.')}. {_REMEDIES[number]}"
        return cls(kind, number, cause)

    def as_error(self) -> Error:
        error = _class_of(self.kind)(self.message) if self.kind else Error(self.message)
        if isinstance(error, OSError):
            error.errno = self.errno
        return error


@functools.cache
def _class_of(kind: str) -> type[Error]:
    def reduce(error: Error) -> tuple[Callable[[Failure], Error], tuple[Failure]]:
        return Failure.as_error, (Failure(kind, getattr(error, "errno", None), str(error)),)

    members = {"__str__": Exception.__str__, "__reduce__": reduce, "__module__": __name__}
    return type(kind, (getattr(builtins, kind), Error), members)
