"""Measures the way from rank 0 to other nodes, or within its node if there is only one."""

import contextlib
import socket
import time
from pathlib import Path

from jaxmpi._runtime.job import Job
from jaxmpi._tools.cli.doctor import traps
from jaxmpi._tools.cli.doctor.report import Report

_NODES_MEASURED = 8
_LARGE_BYTES = 4 << 20
_SMALL_ROUNDS, _LARGE_ROUNDS = 200, 8


def measure(job: Job, report: Report) -> None:
    world = job.world
    places = world.allgather_json([job.node.id, socket.gethostname()])
    remote = sorted({node for node, _ in places[1:]} - {places[0][0]})  # A node's id is a rank.
    peers = remote[:: max(1, len(remote) // _NODES_MEASURED)][:_NODES_MEASURED] or [1]
    lines, over_ip = [], False
    for peer in peers if world.size > 1 else []:
        if world.rank not in (0, peer):
            continue
        seconds = _exchange(job, peer, 8, _SMALL_ROUNDS)
        before = _ip_bytes_sent()
        rate = _LARGE_BYTES / _exchange(job, peer, _LARGE_BYTES, _LARGE_ROUNDS)
        by_ip = bool(remote) and _ip_bytes_sent() - before > _LARGE_BYTES * _LARGE_ROUNDS / 2
        over_ip |= by_ip
        way = "MPI over TCP/IP" if by_ip else "MPI, not over TCP/IP" if remote else "shared memory"
        lines.append(
            f"rank 0 to rank {peer} on {places[peer][1]}: latency {seconds * 1e6:.1f} us, "
            f"bandwidth {rate / 1e9:.2f} GB/s each way ({way})"
        )
    report.facts["network"] = lines or "one rank: nothing to measure"
    if over_ip and (fabrics := traps.fabrics()):
        report.warnings.append(
            f"this node has a fast fabric ({', '.join(fabrics)}), but MPI uses TCP. Use the "
            "site's own MPI (load its module, or set JAXMPI_LIBRARY), and check UCX_TLS and "
            "FI_PROVIDER."
        )


def _exchange(job: Job, peer: int, size: int, rounds: int) -> float:
    """The least time that the two took to swap `size` bytes."""
    me = int(job.world.rank == peer)
    send, receive = bytearray(size), bytearray(size)
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(2):  # The first may find the other's message waiting; the second cannot.
            job.native.run(
                [(0, 0), (peer, 0)], me, "permute", "bytes", "sum", send, receive, 1 - me, [1 - me]
            )
        times.append((time.perf_counter() - start) / 2)
    return min(times)


def _ip_bytes_sent() -> int:
    total = 0
    with contextlib.suppress(OSError, ValueError):
        rows = Path("/proc/net/netstat").read_text().splitlines()
        names, values = (row.split() for row in rows if row.startswith("IpExt:"))
        total += int(values[names.index("OutOctets")])
    with contextlib.suppress(OSError, ValueError):
        words = Path("/proc/net/snmp6").read_text().split()
        total += int(words[words.index("Ip6OutOctets") + 1])
    return total
