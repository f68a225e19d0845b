"""Puts a large job's load on the real gateway, with stand-ins for the ranks and the coordinator.

    python gateway_load.py 4096

Every connection is made at once, gets the list of all devices at once, and then has a heartbeat.
It prints the gateway's processor time for each of those steps, and its memory.
"""

import asyncio
import base64
import json
import os
import re
import resource
import socket
import sys
import time
from pathlib import Path

from jaxmpi import _native
from jaxmpi._runtime.gateway import keys, process

BYTES_FOR_EACH_DEVICE = 100  # As start_counts.py measures them.
REQUEST_BYTES, ANSWER_BYTES = 240, 60
OTHER_REQUESTS = 7  # Of each rank, at the start and the end.
PATTERN = bytes(range(251))


async def coordinate(reader, writer):
    """Each request says how long its answer is to be."""
    while (await reader.read(1)) == b"?":
        size = int(await reader.readexactly(REQUEST_BYTES - 1))
        for start in range(0, size, len(PATTERN) * 256):
            writer.write((PATTERN * 256)[: size - start])
            await writer.drain()
    writer.close()


async def connect(port, key):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    password = base64.b64encode(f"jaxmpi:{key}".encode())
    writer.write(b"CONNECT job HTTP/1.0\r\nProxy-Authorization: Basic %s\r\n\r\n" % password)
    assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
    return reader, writer


async def ask(link, size, times=1):
    reader, writer = link
    for _ in range(times):
        writer.write(b"?" + str(size).encode().rjust(REQUEST_BYTES - 1))
        for start in range(0, size, len(PATTERN) * 256):
            due = (PATTERN * 256)[: size - start]
            assert await reader.readexactly(len(due)) == due


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def main(ranks):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    key, figures = keys.new_key(), {"connections": ranks}
    gateway = process.Gateway(f"127.0.0.1:{port}", key, is_shared=True, heartbeat_seconds=100)
    _native.stop_watching_gateway()
    path = gateway.private_address.removeprefix("unix:")
    await asyncio.start_unix_server(coordinate, path, backlog=128)  # As before Linux 5.4.

    async def step(name, tasks):
        used, began = processor_seconds(gateway.pid), time.monotonic()
        results = await asyncio.gather(*tasks)
        used = processor_seconds(gateway.pid) - used
        figures[name] = {"processor_s": round(used, 2), "s": round(time.monotonic() - began, 2)}
        return results

    links = await step("connect", [connect(port, key) for _ in range(ranks)])
    await step("requests", [ask(link, ANSWER_BYTES, OTHER_REQUESTS) for link in links])
    await step("devices", [ask(link, BYTES_FOR_EACH_DEVICE * ranks) for link in links])
    await step("heartbeat", [ask(link, ANSWER_BYTES) for link in links])
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    figures["peak_mib"] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
    figures["descriptors"] = len(os.listdir(f"/proc/{gateway.pid}/fd"))
    print(json.dumps(figures), flush=True)
    os._exit(0)  # asyncio would complain of each open connection.


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    asyncio.run(main(int(sys.argv[1])))
