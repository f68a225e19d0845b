"""The report of what each rank is doing: at a timeout, and from `jaxmpi status`."""

import os
import re
import signal
import subprocess
import sys

import pytest

import jobs
from jaxmpi._runtime import local_sockets
from jaxmpi._runtime.report import hangs
from jobs import MPI_ONLY, job, python, slow
from programs import procfs

WAITING = "\n  ranks 0\N{EN DASH}1 wait in all-reduce of `total_mass` (straggler.py:"
READING = "\n  rank 2 is at `read_input`, straggler.py:"
STATUS = [sys.executable, "-m", "jaxmpi", "status"]
NOBODY = 65534


def pid_of(running, rank):
    return int(re.search(rf"pid {rank} (\d+)", running.await_output("stuck", 1))[1])


def check_one_report(result):
    result.failed(WAITING, READING)
    assert result.err.count("JAXMPI_TIMEOUT") == result.err.count(READING) == 1, result


@pytest.mark.parametrize("env", [slow({}), MPI_ONLY], ids=["shm", "mpi"])
def test_a_timeout_gives_one_report(env):
    check_one_report(job(["straggler.py", "never"], 3, env | {"JAXMPI_TIMEOUT": "2"}))


@pytest.mark.slow
def test_a_timeout_gives_one_report_for_several_nodes(cluster, under):
    command = python(["straggler.py", "never"])
    check_one_report(cluster.run(command, [0, 1, 1], {"JAXMPI_TIMEOUT": "2"}, under))


@pytest.mark.slow
def test_status_shows_the_job_to_its_user_alone_and_leaves_it_running(tmp_path):
    running = jobs.start(["straggler.py", tmp_path / "go"], 3)
    try:
        first = pid_of(running, 0)
        shown = jobs.run(STATUS)
        assert WAITING in shown.out, shown
        assert READING in shown.out

        os.kill(first, signal.SIGSTOP)
        shown = jobs.run(STATUS)
        os.kill(first, signal.SIGCONT)
        assert "\n  rank 0 does not answer" in shown.out
        assert READING in shown.out
        if os.geteuid() == 0:
            check_that_another_user_gets_nothing(first)
    finally:
        (tmp_path / "go").touch()
        result = running.finish()
    result.succeeded(3)
    assert not result.err


def check_that_another_user_gets_nothing(pid):
    sockets = " ".join(procfs.read_each(f"{pid}/fd/*", os.readlink).values())
    with open("/proc/net/unix") as table:
        rows = [row.split() for row in table if "@jaxmpi-status" in row]
    (name,) = {row[-1][1:] for row in rows if f"[{row[-2]}]" in sockets}
    with local_sockets.connect(name) as own:
        own.settimeout(20)
        assert own.recv(99).startswith(b"3 ranks of")
    ask = python(["stuck_jobs/asks_as_another_user.py", str(NOBODY), name])
    assert subprocess.check_output(ask, timeout=20) == b""


@pytest.mark.slow
def test_status_works_from_any_node_and_past_a_stopped_delegate(cluster, under, tmp_path):
    command, env = python(["straggler.py", tmp_path / "go"]), {"JAXMPI_TIMEOUT": None}
    running = cluster.start(command, [0, 1, 1], env, under)
    try:
        delegate = pid_of(running, 1)
        for node in (0, 1):
            shown = cluster.on(node, STATUS).finish()
            assert WAITING in shown.out, shown
            assert READING in shown.out, shown
        os.kill(delegate, signal.SIGSTOP)
        shown = cluster.on(0, STATUS).finish()
        os.kill(delegate, signal.SIGCONT)
        assert "\n  rank 1 does not answer" in shown.out, shown
        assert READING in shown.out, shown
        cluster.on(2, STATUS).finish().failed("you have no job on node2")
    finally:
        (tmp_path / "go").touch()
        result = running.finish()
    result.succeeded(3)


def test_one_monitor_and_one_python_thread_answer_while_the_gil_is_held(cluster, tmp_path):
    running = cluster.start(python(["stuck_jobs/holds_the_gil.py", tmp_path / "go"]), [0, 1], {})
    try:
        running.await_output("stuck", 2)
        shown = cluster.on(1, STATUS).finish()
    finally:
        (tmp_path / "go").touch()
        result = running.finish()
    assert shown.status == 0, shown
    assert "ranks 0\N{EN DASH}1 are in code that holds Python's GIL" in shown.out, shown
    for report in result.succeeded(2):
        assert (report["native"], report["python"]) == (["jaxmpi monitor"], 2)


@pytest.mark.slow
def test_a_script_may_finalize_mpi_while_other_nodes_are_listened_for(tmp_path):
    result = job(["stuck_jobs/finalizes_mpi.py"], env=MPI_ONLY | {"JAXMPI_PROFILE": tmp_path})
    result.succeeded(2)
    assert "profile of 2 ranks" in result.err


def test_ranks_that_do_the_same_are_named_together():
    doings = dict.fromkeys(range(64), "waits in `a\nb`") | {2: "is at `f`", 70: ""}
    assert hangs.report(doings).split("\n  ")[1:] == [
        "ranks 0\N{EN DASH}1, 3\N{EN DASH}63 wait in `a\\nb`",
        "rank 2 is at `f`",
        "rank 70 does not answer (stopped, or cut off)",
    ]


def test_the_report_of_a_large_job_stays_short_and_keeps_the_odd_rank():
    doings = {rank: f"is at line {rank % 50}" for rank in range(4096)} | {777: "is at `odd`"}
    text = hangs.report(doings)
    assert len(text.splitlines()) <= 18
    assert len(text) < 2500
    assert "rank 777 is at `odd`" in text
