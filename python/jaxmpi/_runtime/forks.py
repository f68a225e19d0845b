"""Keeps the rank's own sockets from a forked child, which could hide that the rank has died."""

import os
import socket
import weakref
from multiprocessing.connection import Connection

# Python never forgets a handler, so one for each socket would keep them all open.
_sockets: "weakref.WeakSet[socket.socket | Connection]" = weakref.WeakSet()


def close_in_children(own: socket.socket | Connection) -> None:
    _sockets.add(own)


def _close_all() -> None:
    for each in list(_sockets):
        each.close()


os.register_at_fork(after_in_child=_close_all)
