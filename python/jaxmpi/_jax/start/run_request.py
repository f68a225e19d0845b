"""What `jaxmpi run` asks for a script that does not call initialize()."""

import contextlib
import os
from typing import NamedTuple

from jaxmpi._bootstrap import settings

VARIABLE = "_JAXMPI_RUN"  # "initialize 4 /tmp/tmpk2x9", after the process id of the rank.


class Request(NamedTuple):
    initializes: bool
    ranks: int
    folder: str


def read() -> Request | None:
    """None in a child of the rank."""
    pid, *words = os.environ.get(VARIABLE, "").split(" ", 3)
    if pid != str(os.getpid()):
        return None
    return Request(words[0] == "initialize", int(words[1]), words[2])


def has_initialized() -> bool:
    return bool((request := read()) and request.initializes)


def warn_once_of_copies(request: Request) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.join(request.folder, "warned"))
        settings.say(
            f"each of the {request.ranks} copies of this script computes alone, as it has not "
            "called jax.distributed.initialize(). To make one job of them, call that, or use "
            "`jaxmpi run --initialize`."
        )
