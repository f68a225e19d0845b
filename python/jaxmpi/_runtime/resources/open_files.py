"""The limit on open files, which is 1,024 on most systems until a process raises it."""

import os
import resource

# The coordinator's connection, and on one node or over TCP also ours and MPI's.
_FOR_EACH_PROCESS = 3
_FOR_THE_SCRIPT = 256


def make_room_for(processes: int) -> None:
    """For process 0, to which all the others connect."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = len(os.listdir("/proc/self/fd")) + _FOR_EACH_PROCESS * processes + _FOR_THE_SCRIPT
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
