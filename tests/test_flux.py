"""What Flux does otherwise than mpiexec. programs/flux_shell.py stands in for it."""

import json
import os
import sys

import pytest

import jobs
from jobs import PROMISED_SECONDS, SUM, python

pytestmark = pytest.mark.slow

OWN_RANK = "RANK = int(os.environ['FLUX_TASK_RANK'])\n"


@pytest.fixture
def flux_run(tmp_path):
    shell = jobs.PROGRAMS / "flux_shell.py"
    (tmp_path / "flux-shell").symlink_to(sys.executable)  # Tasks know their parent by its name.
    (tmp_path / "flux").write_text(f'#!/bin/sh\nexec {sys.executable} {shell} "$@"\n')
    (tmp_path / "flux").chmod(0o755)

    def run(code, tasks=2, options=None, env=None, wrapper=()):
        command = [tmp_path / "flux-shell", shell, "run", tasks, json.dumps(options or {})]
        own = {"TEST_FLUX": tmp_path, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        own |= {"JAXMPI_LIBRARY": jobs.mpi().library, "MPI4PY_LIBMPI": jobs.mpi().library}
        return jobs.run([*command, *wrapper, *python(OWN_RANK + code)], own | (env or {}), 60)

    return run


@pytest.mark.parametrize(
    ("failure", "status", "line"),
    [
        ("int('x')", 1, "jaxmpi: rank 1 failed, ending the job: ValueError"),
        ("os.kill(os.getpid(), 9)", 137, "jaxmpi: rank 1 was killed"),
    ],
)
def test_a_failure_ends_the_job_at_once_with_its_status(flux_run, failure, status, line):
    result = flux_run(f"{SUM}; print(time.time()); RANK and {failure}; time.sleep(50)")
    assert [(each["backend"], each["launcher"]) for each in result.reports] == [("mpi", "flux")] * 2
    assert (result.status, result.err.startswith(line)) == (status, True), result
    assert result.err.count("jaxmpi:") == 1, result
    assert result.ended - float(result.out.split()[-1]) < PROMISED_SECONDS


def test_a_failure_in_one_of_several_jobs_gives_the_launch_its_status(flux_run):
    code = "import jaxmpi, mpi4py.MPI as MPI; jaxmpi.initialize(MPI.COMM_WORLD.Split(RANK))\n"
    result = flux_run(code + "RANK and sys.exit(7); time.sleep(50)")
    assert (result.status, result.err.startswith("jaxmpi: rank 1 failed")) == (7, True), result


ALONE = "jax.distributed.initialize(num_processes=1)\n"


def test_a_job_of_one_process_that_ends_early_lets_the_others_finish(flux_run):
    result = flux_run(ALONE + "time.sleep(3 * RANK); print('done')", env={"TEST_EXIT_TIMEOUT": 1})
    assert (result.status, result.out, result.err) == (0, "done\n" * 2, "")


def test_a_task_that_never_starts_jax_is_not_awaited(flux_run):
    result = flux_run("RANK and sys.exit()\n" + ALONE + "print(time.time())")
    assert result.status == 0, result
    assert result.ended - float(result.out) < PROMISED_SECONDS


@pytest.mark.parametrize(("options", "warnings"), [({}, 1), ({"exit-timeout": "none"}, 0)])
def test_under_a_wrapper_the_option_is_named_unless_it_was_given(flux_run, options, warnings):
    result = flux_run(ALONE, options=options, wrapper=["sh", "-c", '"$@"; true', "sh"])
    assert (result.status, result.err.count("-o exit-timeout=none")) == (0, warnings), result


@pytest.mark.matrix
def test_open_mpi_without_the_pmix_plugin_is_told_of_that(flux_run):
    env = {"JAXMPI_LIBRARY": jobs.mpi("openmpi5").library}
    result = flux_run(SUM, options={"pmi": "pmix"}, env=env)
    result.failed("lacks the flux-pmix plugin")
    assert "add -o pmi=pmix" not in result.err.lower()
