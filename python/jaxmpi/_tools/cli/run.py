"""Run a script as several JAX hosts on this machine.

The script calls jax.distributed.initialize() as it would on a cluster, or --initialize does. The
job keeps to the CPU, signals are passed on to the ranks, and the exit status is the failing rank's.
"""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.cli import arguments

_OWN_ERROR = re.compile(rb"jaxmpi: rank \d+ (failed|ends the job)")
_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -n N [OPTIONS] (script.py | -m module) [ARGS ...]"
    parser.add_argument("-n", type=arguments.count, required=True, help="processes to start")
    parser.add_argument(
        "--devices", type=arguments.count, metavar="D", help="CPU devices in each (default: 1)"
    )
    parser.add_argument(
        "--initialize",
        action="store_true",
        help="call jax.distributed.initialize() for the script, when it imports jax",
    )
    parser.add_argument("--tag", action="store_true", help="put the rank before each line")
    parser.add_argument(
        "--logs",
        type=arguments.path,
        metavar="DIR",
        help="also write rank N's output to DIR/rank-N.log",
    )
    parser.add_argument(
        "--profile",
        type=arguments.path,
        metavar="DIR",
        help="take a profile, as JAXMPI_PROFILE does",
    )
    parser.add_argument(
        "--terminal",
        type=arguments.index,
        metavar="RANK",
        help="give this rank the terminal, so that breakpoint() stops there, and only there",
    )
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
    if options.terminal is not None and options.terminal >= options.n:
        raise Error(f"there is no rank {options.terminal}. Give --terminal one below {options.n}.")
    if options.initialize and (settings.disabled() or "_jaxmpi_hook" not in sys.modules):
        raise Error(
            "--initialize needs jaxmpi's import hook. Unset JAXMPI_DISABLE, or run `jaxmpi doctor` "
            "to see what hides the hook."
        )
    if options.profile:
        os.environ["JAXMPI_PROFILE"] = str(options.profile)
    return run_ranks(
        options.n,
        options.devices,
        ["-m"] * options.m + command,
        tag=options.tag,
        logs=options.logs,
        terminal=options.terminal,
        request=f"{'initialize' if options.initialize else 'serve'} {options.n}",
    )


def run_ranks(
    ranks: int,
    devices: int | None,
    command: Sequence[str],
    *,
    tag: bool = False,
    logs: Path | None = None,
    terminal: int | None = None,
    request: str = "",
) -> int:
    from jaxmpi._tools.local.job import LocalJob

    files = _empty_logs(logs, ranks) if logs else []
    reports: list[bytes] = []

    def show(rank: int | None, stream: int, line: bytes) -> None:
        if line.startswith(b"jaxmpi: rank"):
            reports.append(line)
        if files and rank is not None:
            with files[rank].open("ab") as file:  # Not kept open, as ranks may be many.
                file.write(line)
        target = (sys.stdout if stream == 1 else sys.stderr).buffer
        target.write(f"[{rank}] ".encode() + line if tag and rank is not None else line)
        target.flush()

    stdin = terminal is None
    with LocalJob(
        ranks, devices, command, show, stdin=stdin, terminal=terminal, request=request
    ) as job:
        for number in _PASSED_ON:
            signal.signal(number, lambda number, _: job.signal_ranks(number))
        status, failure = job.wait(), job.first_failure()
    # After a rank's own error, it is the launcher that sends signals.
    if not failure or failure.status > 0 or any(map(_OWN_ERROR.match, reports)):
        return status
    if not reports:
        name = signal.strsignal(-failure.status)
        settings.say(f"rank {failure.rank} was killed by signal {-failure.status} ({name})")
    return 128 - failure.status


def _empty_logs(folder: Path, ranks: int) -> list[Path]:
    files = [folder / f"rank-{rank}.log" for rank in range(ranks)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            file.write_bytes(b"")
    except OSError as error:
        raise Error(
            f"cannot write logs in {folder} ({error.strerror}). Give --logs another folder."
        ) from None
    return files
