"""This host's identity and addresses, found without its name, which may not resolve."""

import contextlib
import fcntl
import hashlib
import os
import socket
import struct
from pathlib import Path

_GET_INTERFACE_ADDRESS = 0x8915  # SIOCGIFADDR


def _digest(*parts: object) -> str:
    with contextlib.suppress(OSError):
        parts += (Path("/proc/sys/kernel/random/boot_id").read_text(),)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def machine_id() -> str:
    """The same for processes that run on the same hardware."""
    return _digest(socket.gethostname())


def network_id() -> str:
    """The same for processes that reach each other on loopback."""
    try:
        return _digest(machine_id(), os.readlink("/proc/self/ns/net"))
    except OSError:
        return machine_id()


def addresses() -> list[str]:
    """Those that another host might reach: IPv4, and then global IPv6."""
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                request = struct.pack("256s", os.fsencode(name))
                found.append(
                    socket.inet_ntoa(fcntl.ioctl(probe, _GET_INTERFACE_ADDRESS, request)[20:24])
                )
    with contextlib.suppress(OSError):
        for line in Path("/proc/net/if_inet6").read_text().splitlines():
            address, _, _, scope, *_ = line.split()
            if scope == "00":
                found.append(socket.inet_ntop(socket.AF_INET6, bytes.fromhex(address)))
    return [address for address in found if not address.startswith("127.")]
