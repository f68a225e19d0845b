"""Show what each rank of your running jobs is doing.

Run it on any node of the job, as the user who started it. The job goes on.
"""

import argparse
import contextlib
import os
import selectors
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from jaxmpi._bootstrap.errors import Error
from jaxmpi._runtime import local_sockets, status_service
from jaxmpi._runtime.report import hangs

# Any rank can tell of all. As one may be stopped, ever more are asked, and given so many seconds.
_TURNS = ((slice(1), 1.0), (slice(1, 4), 3.0), (slice(4, None), 4.0))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=_status)


def _status(_: argparse.Namespace) -> int:
    jobs = local_sockets.on_this_node()
    if not jobs:
        raise Error(
            f"you have no job on {socket.gethostname()} that has started MPI in "
            "jax.distributed.initialize(). Run this on one of the job's nodes, as its user, and "
            "in its container if it has one."
        )
    with ThreadPoolExecutor(len(jobs)) as pool:
        answers = list(pool.map(_ask, jobs))
    silent = "A job's ranks on this node do not answer: they are stopped. Ask on another node."
    print("\n\n".join(_report(each) if each else silent for each in answers))
    return 0 if all(answers) else 1


def _report(answer: bytes) -> str:
    title, _, doings = answer.partition(b"\0")
    return title.decode(errors="replace") + hangs.report(status_service.read_answers(doings))


def _ask(names: list[str]) -> bytes | None:
    with contextlib.ExitStack() as stack, selectors.PollSelector() as selector:
        for some, seconds in _TURNS:
            for each in filter(None, map(local_sockets.connect, names[some])):
                selector.register(stack.enter_context(each), selectors.EVENT_READ, bytearray())
            deadline = time.monotonic() + seconds
            while selector.get_map() and (ready := selector.select(deadline - time.monotonic())):
                for key, _ in ready:
                    with contextlib.suppress(ConnectionError):
                        if more := os.read(key.fd, 1 << 20):
                            key.data.extend(more)
                            continue
                        if key.data:
                            return bytes(key.data)
                    selector.unregister(key.fileobj)
    return None
