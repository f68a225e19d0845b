"""As another user, holds the sockets of the given name until its input ends."""

import os
import socket
import sys

os.setuid(65534)
held = [socket.socket(socket.AF_UNIX, kind) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)]
for each in held:
    each.bind(f"\0jaxmpi-{sys.argv[1]}")
    if each.type == socket.SOCK_STREAM:
        each.listen(64)
print(flush=True)
sys.stdin.read()
