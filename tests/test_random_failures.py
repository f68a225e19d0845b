"""A rank is killed or stopped at a random moment. TEST_FAILURE_SEEDS=0:200 runs more jobs."""

import contextlib
import os
import random
import re
import signal
import time

import pytest

import jobs

FIRST, END = map(int, os.environ.get("TEST_FAILURE_SEEDS", "0:6").split(":"))
SCRIPT = ["random_failures/phases.py"]
# The line after which the moment is drawn, and within how many seconds.
PHASES = [("running", 0.3), ("{} begins", 0.4), ("{} ends", 0.1)]
NAMED = (
    r"jaxmpi: rank (\d) (?:was killed|crashed|went silent|has been stopped)"
    r"|has stopped rank (\d)|rank (\d) (?:is stopped|does not answer)"
)


def continue_once_it_is_the_last(running, pid, shown):
    """After MPI_Finalize the others need it no more, and leave nobody to watch it."""
    others = set(map(int, re.findall(r"begins as (\d+)", shown))) - {pid}
    deadline = time.monotonic() + 30
    while others & set(running.pids()) and time.monotonic() < deadline:
        time.sleep(0.2)
    os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("seed", [s if s < 1 else jobs.slow(s) for s in range(FIRST, END)])
def test_the_job_ends_and_names_the_rank(seed, own_dev_shm):
    draw = random.Random(seed)
    number, victim = (signal.SIGKILL, signal.SIGSTOP)[seed % 2], draw.randrange(3)
    line, seconds = PHASES[seed // 2 % len(PHASES)]
    running = jobs.start(SCRIPT, 3, {"JAXMPI_TIMEOUT": 4}, within=own_dev_shm.command)
    shown = running.await_output(line.format(victim), 3 if line == "running" else 1)
    time.sleep(draw.uniform(0, seconds))
    pid = int(re.search(rf"{victim} begins as (\d+)", shown)[1])
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
        if number == signal.SIGSTOP and line.endswith("ends"):
            continue_once_it_is_the_last(running, pid, shown)
    result = running.finish(40)
    named = {int("".join(each)) for each in re.findall(NAMED, result.err)}
    assert named <= {victim}, result
    # mpiexec kills the others at once. As they start or end, none may be there to see why.
    if result.status != 0 and (number == signal.SIGSTOP or line == "running"):
        assert (named, own_dev_shm.files()) == ({victim}, []), result
    assert result.status != 0 or f"{victim} ends" in result.out
