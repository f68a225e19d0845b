"""What mpiexec starts, as a plain script: it redirects the rank's output and becomes the command.

The command comes from a file, because mpiexec would read some arguments, such as ":", as its own.
"""

import json
import os
import signal
import sys

if __name__ == "__main__":
    folder = sys.argv[1]
    rank = os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
    for stream in (1, 2):
        os.dup2(os.open(os.path.join(folder, f"{rank}.{stream}"), os.O_WRONLY), stream)
    os.symlink(str(os.getpid()), os.path.join(folder, f"{rank}.pid"))
    with open(os.path.join(folder, "command")) as file:
        command = json.load(file)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(command[0], command)
