"""examples/resume.py is warned or killed at random moments. TEST_RESUME_STOPS=20 stops it more."""

import os
import random
import signal
import sys
import time

import numpy as np
import pytest

import jobs

STOPS = int(os.environ.get("TEST_RESUME_STOPS", 2))


def start(folder, ranks, steps):
    script = jobs.ROOT / "examples" / "resume.py"
    return jobs.Running([sys.executable, "-m", "jaxmpi", "run", "-n", ranks, script, folder, steps])


def saved_steps(folder):
    return [int(path.name) for path in folder.glob("*") if path.name.isdecimal()]


@pytest.mark.slow
def test_it_ends_with_the_values_of_an_unbroken_run(tmp_path):
    import orbax.checkpoint as ocp

    draw, folder = random.Random(0), tmp_path / "checkpoints"
    for stop in range(STOPS):
        number = (signal.SIGUSR1, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL)[stop % 4]
        before = max(saved_steps(folder), default=0)
        running = start(folder, draw.randint(2, 4), 10**9)
        running.await_output(f"starting at step {before}\n", 1)
        time.sleep(draw.uniform(0, 1))
        running.process.send_signal(number)
        result = running.finish(40)
        if number != signal.SIGKILL:
            assert (result.status, max(saved_steps(folder)) > before) == (0, True), result
    steps = max(saved_steps(folder)) + 100
    assert "peak after" in start(folder, 3, steps).finish().out

    want = np.zeros((240, 240), np.float32)
    want[80:120, 60:120] = 1
    for _ in range(steps):
        neighbours = sum(np.roll(want, shift, axis) for shift in (1, -1) for axis in (0, 1))
        want = want + np.float32(0.2) * (neighbours - 4 * want)
    got = ocp.StandardCheckpointer().restore(folder / str(steps) / "default", {"grid": want})
    np.testing.assert_allclose(got["grid"], want, rtol=1e-5, atol=1e-9)
