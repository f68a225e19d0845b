"""As the given user, prints what the status socket of the given name sends."""

import contextlib
import os
import socket
import sys

os.setuid(int(sys.argv[1]))
with socket.socket(socket.AF_UNIX) as own, contextlib.suppress(ConnectionError):
    own.connect(f"\0{sys.argv[2]}")
    print(own.recv(99).decode(), end="")
