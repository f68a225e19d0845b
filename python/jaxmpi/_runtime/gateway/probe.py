"""Notices that process 0 has gone while this process waits for it in initialize().

Nothing else connects the processes yet, and JAX would try again until initialization_timeout.
"""

import contextlib
import socket
import threading
from collections.abc import Iterator

from jaxmpi import _native
from jaxmpi._bootstrap import coordinator

_LEAST_SECONDS = 2  # Process 0 may know the cause, and is to say it first.
_MOST_PROBES_A_SECOND = 500  # Of the whole job.


@contextlib.contextmanager
def ending_if_gone(address: str, processes: int) -> Iterator[None]:
    """Enter it once the gateway has answered there."""
    connected, seconds = threading.Event(), _LEAST_SECONDS + processes / _MOST_PROBES_A_SECOND

    def watch() -> None:
        while not connected.wait(seconds):
            if _refuses(address, seconds) and not connected.wait(_LEAST_SECONDS):
                _native.end_job(
                    1,
                    f"jaxmpi: the coordinator at {address} has gone during initialize(), ending "
                    "the job. Process 0 or its gateway has failed, and may have said why.",
                )

    threading.Thread(name="jaxmpi", target=watch, daemon=True).start()
    try:
        yield
    finally:
        connected.set()


def _refuses(address: str, seconds: float) -> bool:
    """A busy or distant host may be slow to answer, but refuses only if nothing listens."""
    name, port = coordinator.split(address)
    try:
        socket.create_connection((name, int(port)), seconds).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
