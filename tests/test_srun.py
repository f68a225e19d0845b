"""What srun does otherwise than mpiexec."""

import os
import shlex
import socket

import pytest

import jobs
import srun
from jobs import PROMISED_SECONDS, SUM, Running, python, slow


@pytest.fixture
def scancel(tmp_path):
    """A stand-in on PATH, which only notes its arguments."""
    (tmp_path / "scancel").write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/cancelled\n')
    (tmp_path / "scancel").chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}"}


@pytest.mark.parametrize(
    ("culprit", "failure", "status", "phrase"),
    [
        (2, "exit", 3, "rank 2 failed"),
        slow(0, "raise", 1, "ZeroDivisionError"),
        slow(1, "fork and die", 1, "rank 1 was killed"),
    ],
)
def test_a_failure_ends_the_other_tasks(scancel, tmp_path, culprit, failure, status, phrase):
    program = ["slurm/one_task_fails.py", culprit, failure]
    results = [task.finish(40) for task in srun.tasks(program, 3, scancel)]
    others = results[:culprit] + results[culprit + 1 :]
    assert [result.status for result in others] == [status] * 2, results
    assert results[-1].ended - float(results[culprit].out.split()[-1]) < PROMISED_SECONDS
    errors = "".join(result.err for result in results)
    assert (phrase in errors, errors.count("ending the job")) == (True, 1), errors
    assert not (tmp_path / "cancelled").exists()


@pytest.mark.slow
def test_a_task_that_ends_well_ends_no_other(scancel):
    code = SUM + "; jax.distributed.shutdown(); time.sleep(2 * RANK)"
    for task in srun.tasks(code, env=scancel):
        task.finish().succeeded(1, "gloo")


@pytest.mark.slow
@pytest.mark.parametrize(("is_shell", "cancelled"), [(False, "7.0\n"), (True, "")])
def test_a_failure_before_the_tasks_have_met_cancels_the_step(
    scancel, tmp_path, is_shell, cancelled
):
    """Unless it is the user's shell. A step that was started there has its variable too."""
    (tmp_path / "cancelled").touch()
    env = srun.variables(1, 2) | scancel | {"SLURM_PTY_PORT": 1, "JAXMPI_TIMEOUT": "soon"}
    keyboard, terminal = os.openpty()
    takes = f"open({os.ttyname(terminal)!r}); " * is_shell
    jobs.run(python(takes + SUM), env, start_new_session=True).failed("JAXMPI_TIMEOUT")
    os.close(keyboard)
    os.close(terminal)
    assert (tmp_path / "cancelled").read_text() == cancelled


@pytest.mark.slow
def test_it_asks_through_pmi_where_there_is_one():
    code = f"RANK or time.sleep(100); os.environ['JAXMPI_TIMEOUT'] = 'soon'; {SUM}"
    srun.with_pmi(python(code), timeout=30).failed("JAXMPI_TIMEOUT")


@pytest.mark.slow
def test_a_task_that_exits_before_initialize_is_noticed(scancel, tmp_path):
    (tmp_path / "slurmstepd").symlink_to("/bin/sh")
    task = shlex.join(python("RANK or sys.exit(5); jax.distributed.initialize()"))
    script = f"SLURM_PROCID=0 {task} & {task}; exit $?"
    env = srun.variables(1, 2) | scancel | {"SLURM_GTIDS": "0,1"}
    jobs.run([tmp_path / "slurmstepd", "-c", script], env, timeout=30).failed("exited without")


@pytest.mark.slow
@pytest.mark.parametrize("choice", [None, "mpi"])
def test_a_second_script_finds_the_pmi_socket_used(scancel, choice):
    ours, slurms = socket.socketpair()
    slurms.close()
    env = {"PMI_FD": ours.fileno(), "JAX_CPU_COLLECTIVES_IMPLEMENTATION": choice, **scancel}
    with ours:
        tasks = [
            Running(python(SUM), srun.variables(rank, 2) | env, pass_fds=[ours.fileno()])
            for rank in range(2)
        ]
    first, _ = [task.finish(30) for task in tasks]
    first.failed() if choice else first.succeeded(1, "gloo")
    assert "It serves one MPI_Init" in first.err


@pytest.mark.slow
def test_a_second_script_under_mpiexec_is_told_so():
    script = shlex.join(python(SUM))
    jobs.run([*jobs.mpi().launch(2), "sh", "-c", f"{script}; {script}"]).failed("one MPI_Init")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "failure"),
    [("", "jax.distributed.shutdown()"), ("num_processes=2", "pass")],
    ids=["after shutdown", "beside other tasks"],
)
def test_a_failure_that_nobody_awaits_cancels_nothing(scancel, tmp_path, arguments, failure):
    code = f"jax.distributed.initialize({arguments}); {failure}; sys.exit(3)"
    env = scancel | {"SLURM_STEP_NUM_TASKS": 4 if arguments else 2}
    assert 3 in [task.finish(30).status for task in srun.tasks(code, env=env)]
    assert not (tmp_path / "cancelled").exists()


@pytest.mark.slow
def test_a_task_that_dies_after_shutdown_ends_those_in_mpi_finalize():
    code = SUM + "; jax.distributed.shutdown(); RANK and (time.sleep(1), os.kill(os.getpid(), 9))"
    # The shell hides the death from Hydra for a while.
    task = ["sh", "-c", '"$@"; echo "left with $?"; sleep 3', "sh", *python(code)]
    assert "left with 1\n" in srun.with_pmi(task, timeout=30).out


def in_tree(folder, processes, *more):
    """Processes that have only the tree. The last leaves with status 6 once all are in it."""
    program = ["slurm/failure_tree.py", folder, processes]
    tasks = [Running(python([*program, process, *more])) for process in range(processes)]
    return [task.finish() for task in tasks]


def test_every_process_learns_that_a_link_is_cut(tmp_path):
    results = in_tree(tmp_path, 2, "cut")
    assert [result.out for result in results] == ["False\n"] * 2
    assert ["--kill-on-bad-exit" in result.err for result in results] == [True, False]


def test_a_failure_travels_along_the_whole_tree(tmp_path):
    assert [result.status for result in in_tree(tmp_path, 20)] == [6] * 19 + [0]
