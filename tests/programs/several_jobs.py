"""Ranks 3 and 0 are one JAX job, and ranks 5, 1 and 4 another. Rank 2 uses only mpi4py."""

import os
import sys
import time

from common import RANK, check_sum, jax, np, report
from jax.experimental import multihost_utils

import jaxmpi

JOBS = [[3, 0], [5, 1, 4]]

if __name__ == "__main__":
    folder, *addresses = sys.argv[1:]
    number = next((at for at, ranks in enumerate(JOBS) if RANK in ranks), None)
    if number is None or not addresses:
        from mpi4py import MPI
    if not addresses:
        key = JOBS[number].index(RANK) if number is not None else 0
        own = MPI.COMM_WORLD.Split(MPI.UNDEFINED if number is None else number, key)
    if number is None:
        report(backend="mpi", size=MPI.COMM_WORLD.size)
        sys.exit()

    members = JOBS[number]
    if addresses:
        jax.distributed.initialize(addresses[number], len(members), members.index(RANK))
    else:
        jaxmpi.initialize(own)
    # The second job begins its work only when the first has ended.
    while number == 1 and len(os.listdir(folder)) < len(JOBS[0]):
        time.sleep(0.05)
    assert multihost_utils.process_allgather(np.int32(RANK)).tolist() == members
    check_sum(100_000)
    report()
    jax.distributed.shutdown()
    open(f"{folder}/{RANK}", "w").close()
