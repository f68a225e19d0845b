"""Counts what a job costs from its start to its end, with one sum between. It needs strace.

    python start_counts.py 4 16 64

All connections to the coordinator pass through this program, which counts gRPC's requests and
bytes. strace counts the files that all processes try to open.
"""

import asyncio
import collections
import contextlib
import json
import os
import re
import socket
import sys
import tempfile
from pathlib import Path

RANK = Path(__file__).with_name("start_counts_rank.py")
PREFACE_BYTES, FRAME_HEADER_BYTES, HEADERS_FRAME = 24, 9, 1  # Of HTTP/2.


def count_requests(sent):
    """Each begins with a frame of headers. The gateway's own greeting comes before them."""
    at, requests = sent.find(b"PRI * HTTP/2.0") + PREFACE_BYTES, 0
    while PREFACE_BYTES <= at <= len(sent) - FRAME_HEADER_BYTES:
        requests += sent[at + 3] == HEADERS_FRAME
        at += FRAME_HEADER_BYTES + int.from_bytes(sent[at : at + 3])
    return requests


async def copy(source, target):
    seen = b""
    with contextlib.closing(target), contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            seen += data
            target.write(data)
    return seen


async def measure(ranks, log):
    counts = collections.Counter(ranks=ranks)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    async def relay(reader, writer):
        for _ in range(600):
            with contextlib.suppress(ConnectionRefusedError):
                answers, gateway = await asyncio.open_connection("127.0.0.1", port)
                break
            await asyncio.sleep(0.1)
        sent, received = await asyncio.gather(copy(reader, gateway), copy(answers, writer))
        counts.update(requests=count_requests(sent), bytes_in=len(sent), bytes_out=len(received))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        env = {
            "JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{server.sockets[0].getsockname()[1]}",
            "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
            "JAX_PLATFORMS": "cpu",
            "PYTHONPATH": str(Path(__file__).parent),
        }
        job = await asyncio.create_subprocess_exec(
            *("strace", "-f", "--seccomp-bpf", "-e", "trace=open,openat", "-o", log),
            *("mpiexec", "-n", str(ranks), sys.executable, RANK),
            env=os.environ | env,
            stdout=asyncio.subprocess.PIPE,
        )
        output = (await job.communicate())[0].decode()
        await asyncio.sleep(1)  # The relays count as they end.
    reports = list(map(json.loads, re.findall(r"REPORT (\{.*\})", output)))
    assert [each["backend"] for each in reports] == ["mpi"] * ranks, output
    descriptors = {each["rank"]: each["descriptors"] for each in reports}
    counts.update(descriptors_of_0=descriptors.pop(0), of_others=max(descriptors.values()))
    paths = re.findall(r'open(?:at)?\([^"]*"([^"]*)"', Path(log).read_text(errors="replace"))
    for path in paths:
        is_kernels = path.startswith(("/proc", "/sys", "/dev"))
        counts["kernel_files" if is_kernels else "files"] += 1
    return counts


if __name__ == "__main__":
    for ranks in map(int, sys.argv[1:]):
        with tempfile.NamedTemporaryFile() as log:
            print(json.dumps(asyncio.run(measure(ranks, log.name))), flush=True)
