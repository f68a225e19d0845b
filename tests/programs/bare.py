"""A rank that uses the native collectives directly, so that many start without importing JAX."""

import contextlib
import json
import os
import sys

from jaxmpi._bootstrap import launchers
from jaxmpi._bootstrap.mpi import search
from jaxmpi._bootstrap.mpi.session import Session
from jaxmpi._runtime.job import Job


def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")


@contextlib.contextmanager
def running():
    """Yields the job, and a dict of facts to report."""
    launcher = launchers.detect()
    session = Session(search.find(launcher), launcher)
    session.start()
    job = Job(session, session.world.rank)
    facts = {"rank": session.world.rank, "backend": "mpi"}
    yield job, facts
    sys.stdout.write(f"REPORT {json.dumps(facts)}\n")
    job.native.leave(1, False)
    session.finalize()
