"""A listener that tells whoever connects one thing, so that a caller knows whom it has reached."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

_BACKLOG = 4096
_LONGEST_MESSAGE = 16384


@contextlib.contextmanager
def serving(listener: socket.socket, answer: Callable[[socket.socket], object]) -> Iterator[None]:
    """Answers each connection to a bound socket, and closes that socket afterwards."""

    def serve() -> None:
        while True:
            try:
                connection, _ = listener.accept()
            except (ConnectionError, TimeoutError):
                continue
            except OSError:
                return
            with connection, contextlib.suppress(OSError):
                answer(connection)

    with listener:
        listener.listen(_BACKLOG)
        thread = threading.Thread(name="jaxmpi", target=serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread.
            thread.join()


def announcing(listener: socket.socket, message: str) -> contextlib.AbstractContextManager[None]:
    return serving(listener, lambda connection: connection.sendall(message.encode()))


def hear(host: str, port: int, seconds: float, greeting: str = "") -> str:
    """What the beacon there says; nothing if there is none."""
    try:
        with socket.create_connection((host, port), seconds) as connection:
            connection.sendall(greeting.encode())
            return connection.recv(_LONGEST_MESSAGE).decode(errors="replace")
    except OSError:
        return ""
