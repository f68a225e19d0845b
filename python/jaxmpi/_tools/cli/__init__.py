"""The `jaxmpi` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.cli import bench, doctor, patches, run, status, wheels
from jaxmpi._version import VERSION


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="jaxmpi",
        description="JAX over MPI. Once it is installed, `mpiexec -n 4 python script.py` just "
        "works; these commands help around that.",
    )
    parser.add_argument("--version", action="version", version=f"jaxmpi {VERSION}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (doctor, run, status, bench, wheels, patches):
        name, description = module.__name__.rpartition(".")[2], module.__doc__ or ""
        summary = description.partition("\n")[0]
        module.configure(commands.add_parser(name, help=summary, description=description))
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.handler(arguments))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again.
        return 128 + signal.SIGPIPE
    except (Error, OSError) as error:
        settings.say(str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
