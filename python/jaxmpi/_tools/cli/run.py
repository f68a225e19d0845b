"""Run a script as several JAX hosts on this machine.

The script calls jax.distributed.initialize() as it would on a cluster. The job keeps to the CPU,
and the exit status is the failing rank's.
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.cli import arguments


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -n N [--devices D] [--tag] (script.py | -m module) [ARGS ...]"
    parser.add_argument("-n", type=arguments.count, required=True, help="processes to start")
    parser.add_argument(
        "--devices", type=arguments.count, metavar="D", help="CPU devices in each (default: 1)"
    )
    parser.add_argument("--tag", action="store_true", help="put the rank before each line")
    parser.add_argument("-m", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, help="the script or module, and its own arguments"
    )
    parser.set_defaults(handler=_run)


def _run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise Error("nothing to run. Name a script, or a module after -m.")
    if not options.m and not os.path.exists(command[0]):
        raise Error(f"there is no script {command[0]}. Check the path, or use -m for a module.")
    return run_ranks(options.n, options.devices, ["-m"] * options.m + command, tag=options.tag)


def run_ranks(ranks: int, devices: int | None, command: Sequence[str], *, tag: bool = False) -> int:
    from jaxmpi._tools.local.job import LocalJob

    def show(rank: int | None, stream: int, line: bytes) -> None:
        target = (sys.stdout if stream == 1 else sys.stderr).buffer
        target.write(f"[{rank}] ".encode() + line if tag and rank is not None else line)
        target.flush()

    with LocalJob(ranks, devices, command, show, stdin=True) as job:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: job.signal_ranks(number))
        return job.wait()
