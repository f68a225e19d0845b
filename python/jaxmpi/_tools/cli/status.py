"""Show what each rank of your running jobs is doing.

Run it on any node of the job, as the user who started it. The job goes on.
"""

import argparse
import socket
from concurrent.futures import ThreadPoolExecutor

from jaxmpi._bootstrap.errors import Error
from jaxmpi._runtime import desk

_GREETING_SECONDS = (0.15, 1.0)
_REPORT_SECONDS = 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=_status)


def _status(_: argparse.Namespace) -> int:
    jobs = desk.on_this_node()
    if not jobs:
        raise Error(
            f"you have no job on {socket.gethostname()} that has started MPI in "
            "jax.distributed.initialize(). Run this on one of the job's nodes, as its user, and "
            "in its container if it has one."
        )
    with ThreadPoolExecutor(len(jobs)) as pool:
        reports = list(pool.map(_report, jobs))
    silent = (
        "A job's ranks on this node do not answer: they are stopped, or in native code that holds "
        "Python's GIL. Ask on another of its nodes."
    )
    print("\n\n".join(report or silent for report in reports))
    return 0 if all(reports) else 1


def _report(desks: list[str]) -> str | None:
    """From the first rank that answers at all."""
    for seconds in _GREETING_SECONDS:
        awake = desk.ask(desks, "doing", seconds)
        if name := next((name for name in desks if name in awake), None):
            return desk.ask([name], "status", _REPORT_SECONDS).get(name)
    return None
