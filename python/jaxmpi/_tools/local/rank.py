"""What mpiexec starts, as a plain script: it runs the command, with its output redirected.

The command comes from a file, because mpiexec would read some arguments, such as ":", as its own.
"""

import json
import os
import resource
import signal
import socket
import sys
from pathlib import Path


def _share_terminal(rank: str, owner: str, address: str) -> None:
    if rank != owner:
        os.environ["PYTHONBREAKPOINT"] = "0"  # Nobody could type there.
        return
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"\0{address}")
        for stream, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
            os.dup2(descriptor, stream)
            os.close(descriptor)


if __name__ == "__main__":
    folder = sys.argv[1]
    rank = os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
    for stream in (1, 2):
        os.dup2(os.open(os.path.join(folder, f"{rank}.{stream}"), os.O_WRONLY), stream)
    if (terminal := Path(folder, "terminal")).exists():
        _share_terminal(rank, *terminal.read_text().split())
    with open(os.path.join(folder, "command")) as file:
        command = json.load(file)
    child = os.fork()
    if child == 0:
        os.symlink(str(os.getpid()), os.path.join(folder, f"{rank}.pid"))
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(command[0], command)
    # These are for the rank, which may want to save first.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.unlink(os.path.join(folder, f"{rank}.pid"))
    if status:  # MPICH's mpiexec does not act on a failure outside MPI.
        os.symlink(
            str(status if status > 0 else 128 - status), os.path.join(folder, f"{rank}.failed")
        )
    if status < 0:  # The launcher is to see the same death, but the rank's core file must stay.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)
