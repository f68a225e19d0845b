"""A failure ends the job with its cause; a slow rank is no failure."""

import os
import re
import subprocess

import pytest

from jobs import BOTH_PATHS, GLOO, MPI_ONLY, NAMES, PROMISED_SECONDS, each, job, slow


def seconds_to_end(result):
    return result.ended - float(re.search(r"failing at (\S+)", result.out)[1])


def rank_1(way, *arguments):
    return ["failures/on_rank_1.py", way, *arguments]


@pytest.mark.parametrize(
    ("way", "cause", "status"),
    [
        ("raise", "rank 1 failed, ending the job: KeyError: 'lost'", 1),
        ("exit", "rank 1 failed, ending the job: sys.exit(3)", 3),
        slow("exit at once", "rank 1 failed, ending the job: os._exit(4)", 4),
        slow("crash", "rank 1 crashed with SIGSEGV", None),
        ("kill", "rank 1 was killed", None),
        ("finish", "rank 1 has finished its script, but is awaited in all-reduce", 1),
    ],
)
def test_one_rank_ends_the_job(under, way, cause, status, own_dev_shm):
    result = job(rank_1(way), 3, under=under, timeout=40, within=own_dev_shm.command)
    result.failed(*(f"said by {rank}\n" for rank in range(3)))
    assert cause in result.err.partition("\n")[0], result
    assert result.status == (status or result.status)
    assert seconds_to_end(result) < PROMISED_SECONDS
    assert not own_dev_shm.files()
    assert ("Traceback" in result.err) == (way == "raise")


@pytest.mark.parametrize(
    ("way", "env", "phrase"),
    [
        slow("exit with a message", {}, "sys.exit('no data')"),
        slow("raise beside a thread", {}, "ZeroDivisionError"),
        ("raise with a hook", {}, "hooked"),
        slow("raise, then shut down", {}, "ZeroDivisionError"),
        slow("finish at once", MPI_ONLY, "rank 1 has finished its script"),
        slow("divide by zero", GLOO, "ZeroDivisionError"),
        ("sleep", {"JAXMPI_TIMEOUT": " 1.5 "}, "not arrived: rank 1; that is past JAXMPI_TIMEOUT"),
        slow("sleep", {"JAXMPI_TIMEOUT": "1", **MPI_ONLY}, "waiting for rank 1"),
        ("another length", {}, "ranks disagree"),
        slow("another type", {}, "int32[5]"),
        slow("another operator", {}, "all-reduce (max)"),
        slow("another kind", {}, "all-gather of float32[5]"),
    ],
)
def test_other_ways_to_fail(way, env, phrase):
    job(rank_1(way), env=env, timeout=30).failed(phrase)


RECOVERS = """
    #include <signal.h>
    #include <sys/mman.h>
    static char* page;
    static void allow(int number) { mprotect(page, 1, PROT_WRITE); }
    void install() {
      page = mmap(0, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      signal(SIGSEGV, allow);
    }
    void touch() { *page = 1; }
"""


def test_a_crash_from_which_an_earlier_handler_recovers_is_no_failure(tmp_path):
    """As a JVM's does. A later failure must still be the first."""
    library = tmp_path / "recovers.so"
    build = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(build, input=RECOVERS, text=True, check=True)
    result = job(["failures/recovered_crash.py", library], timeout=30)
    result.failed("rank 1 failed, ending the job: sys.exit(3)")
    assert (result.status, "SIGSEGV" in result.err) == (3, False)


@pytest.mark.slow
def test_a_crash_is_named_and_faulthandler_still_runs():
    result = job(rank_1("crash"), env={"PYTHONFAULTHANDLER": 1})
    result.failed("Fatal Python error", "rank 1 crashed with SIGSEGV")


def test_a_failing_rank_flushes_its_files(tmp_path):
    job(rank_1("raise with an open file", tmp_path / "log")).failed("Zero")
    assert (tmp_path / "log").read_text() == "kept"


@pytest.mark.slow
def test_on_gloo_a_rank_that_leaves_ends_the_job_by_jaxs_limit():
    code = "jax.distributed.initialize(shutdown_timeout_seconds=2); time.sleep(99 * RANK)"
    job(code, env=GLOO, timeout=30).failed("hutdown")


@pytest.mark.parametrize(("failure", "status"), [("raise", 1), slow("exit", 7)])
@pytest.mark.parametrize("under", each(*NAMES))
def test_a_failure_before_initialize_ends_a_job_whose_other_rank_calls_it(under, failure, status):
    result = job(["failures/before_initialize.py", failure], under=under, timeout=30)
    result.failed(*["too early"] * (status == 1))
    assert seconds_to_end(result) < PROMISED_SECONDS
    kernel_tells = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 15)
    assert result.status == status or not kernel_tells, result


@pytest.mark.parametrize(
    ("way", "env"),
    [
        ("exit, then shut down", {}),
        slow("exit, then shut down", GLOO),
        ("shut down, then exit", {}),
        slow("shut down, then exit", MPI_ONLY),
        slow("shut down at exit", {}),
    ],
)
def test_shutdown_does_not_hide_the_scripts_status(way, env):
    result = job(rank_1(way), env=env, timeout=30)
    assert result.status == 3, result
    assert "rank 1 failed, ending the job: sys.exit(3)" in result.err.partition("\n")[0]


@pytest.mark.parametrize("how", ["plain", slow("wrapped")])
def test_the_status_of_a_main_function_counts(how):
    assert job(["failures/main_function.py", how], timeout=30).status == 3


@pytest.mark.slow
def test_on_gloo_a_shutdown_in_an_except_block_is_not_put_off():
    job(["failures/shutdown_in_except.py"], env=GLOO).succeeded(2, "gloo")


@pytest.mark.slow
def test_a_script_may_survive_the_exception_under_which_it_shut_down():
    job(["failures/survived_exception.py"]).succeeded(2)


@pytest.mark.slow
def test_a_rank_that_never_calls_initialize():
    code = "time.sleep(60) if RANK else jax.distributed.initialize(initialization_timeout=2)"
    job(code, timeout=30).failed("waited 2 s for the other ranks")


@BOTH_PATHS
@pytest.mark.slow
def test_a_slow_rank_is_reported_once_for_the_job_and_awaited_asleep(env):
    result = job(["failures/slow_rank.py"], 3, env)
    assert result.succeeded(3)[1]["busy"] < 1.5  # A rank that spins takes all 6 s.
    assert re.fullmatch(
        r"jaxmpi: rank [12] has waited .* all-reduce \(sum\) .* rank 0 .*\n"
        r"  rank 0 is at `<module>`, slow_rank\.py:\d+\n"
        r"  ranks 1\u20132 wait in all-reduce of .*\n",
        result.err,
    )


@pytest.mark.slow
def test_a_rank_may_work_on_after_the_others_have_finished():
    job(["failures/works_on.py"], env={"JAXMPI_TIMEOUT": "3"}).succeeded(2)


@pytest.mark.per_jax
@pytest.mark.parametrize("devices", ["all", slow("odd")])
def test_work_that_was_never_awaited_finishes(devices):
    """Rank 0 is still computing, with its result dropped, long after its script has ended."""
    job(["failures/never_awaited.py", devices], env=MPI_ONLY).succeeded(2)
