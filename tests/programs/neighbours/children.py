"""Forks and spawns children between two sums, of which one tries to join the job."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings

import jax
from common import check_sum, report


def load():
    assert jax.process_count() == 1


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jax.distributed.initialize()
    check_sum()
    for status in (0, 5):
        if (pid := os.fork()) == 0:
            sys.exit(status)
        assert os.waitpid(pid, 0)[1] == status << 8
    spawned = multiprocessing.get_context("spawn").Process(target=load)
    sleeper = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
    spawned.start()
    sleeper.start()
    spawned.join()
    sleeper.terminate()
    sleeper.join()
    assert (spawned.exitcode, sleeper.exitcode) == (0, -signal.SIGTERM)
    joining = [sys.executable, "-c", "import jax; jax.distributed.initialize()"]
    assert b"started by a rank" in subprocess.run(joining, capture_output=True).stderr
    check_sum()
    report()
