"""What mpiexec starts, as a plain script: it runs the command, with its output redirected.

The command comes from a file, because mpiexec would read some arguments, such as ":", as its own.
"""

import ctypes
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
from pathlib import Path

_SET_PARENT_DEATH_SIGNAL = 1


def _share_terminal(rank: str, owner: str, address: str) -> None:
    if rank != owner:
        os.environ["PYTHONBREAKPOINT"] = "0"  # Nobody could type there.
        return
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"\0{address}")
        for stream, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
            os.dup2(descriptor, stream)
            os.close(descriptor)


def _await(child: int, folder: str, owner: int) -> int:
    """The child's wait status. It is killed if `jaxmpi run` is, which reads the pipe `owner`."""
    bell, ring = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(ring)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        poll = select.poll()
        poll.register(bell, select.POLLIN)
        poll.register(owner, 0)
        if owner in dict(poll.poll()):
            shutil.rmtree(folder, ignore_errors=True)
            os.killpg(0, signal.SIGKILL)
        os.read(bell, 64)
    return ended[1]


if __name__ == "__main__":
    folder = sys.argv[1]
    rank = os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
    for stream in (1, 2):  # Without a reader, this fails at once.
        pipe = os.open(os.path.join(folder, f"{rank}.{stream}"), os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(pipe, True)
        os.dup2(pipe, stream)
    if (terminal := Path(folder, "terminal")).exists():
        _share_terminal(rank, *terminal.read_text().split())
    with open(os.path.join(folder, "command")) as file:
        command, request = json.load(file)
    child = os.fork()
    if child == 0:
        os.symlink(str(os.getpid()), os.path.join(folder, f"{rank}.pid"))
        Path(folder, f"{rank}.started").touch()
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if request:
            os.environ["_JAXMPI_RUN"] = f"{os.getpid()} {request} {folder}"
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(command[0], command)
    # These are for the rank, which may want to save first.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    status = os.waitstatus_to_exitcode(_await(child, folder, pipe))
    os.unlink(os.path.join(folder, f"{rank}.pid"))
    if status:  # MPICH's mpiexec does not act on a failure outside MPI.
        os.symlink(str(status), os.path.join(folder, f"{rank}.failed"))
    if status < 0:  # The launcher is to see the same death, but the rank's core file must stay.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)
