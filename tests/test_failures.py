"""A failure ends the job with its cause; a slow rank is no failure."""

import os
import re
import subprocess

import pytest

from jobs import BOTH_PATHS, GLOO, MPI_ONLY, NAMES, PROMISED_SECONDS, each, job, slow


def seconds_to_end(result):
    return result.ended - float(re.search(r"failing at (\S+)", result.out)[1])


def rank_1(statement):
    return f"""
        jax.distributed.initialize()
        print("said by", RANK)
        check_sum()
        if RANK == 1:
            print("failing at", time.time())
            {statement}
        else:
            check_sum()
    """


@pytest.mark.parametrize(
    ("statement", "cause", "status"),
    [
        ("raise KeyError('lost')", "rank 1 failed, ending the job: KeyError: 'lost'", 1),
        ("sys.exit(3)", "rank 1 failed, ending the job: sys.exit(3)", 3),
        slow("os._exit(4)", "rank 1 failed, ending the job: os._exit(4)", 4),
        slow("import ctypes; ctypes.string_at(0)", "rank 1 crashed with SIGSEGV", None),
        ("os.kill(os.getpid(), signal.SIGKILL)", "rank 1 was killed", None),
        ("pass", "rank 1 has finished its script, but is awaited in all-reduce", 1),
    ],
)
def test_one_rank_ends_the_job(under, statement, cause, status, own_dev_shm):
    result = job(rank_1(statement), 3, under=under, timeout=40, within=own_dev_shm.command)
    result.failed(*(f"said by {rank}\n" for rank in range(3)))
    assert cause in result.err.partition("\n")[0], result
    assert result.status == (status or result.status)
    assert seconds_to_end(result) < PROMISED_SECONDS
    assert not own_dev_shm.files()
    assert ("Traceback" in result.err) == statement.startswith("raise")


@pytest.mark.parametrize(
    ("statement", "env", "phrase"),
    [
        slow("raise SystemExit('no data')", {}, "sys.exit('no data')"),
        slow("import threading; threading.Timer(99, int).start(); 1 / 0", {}, "ZeroDivisionError"),
        ("sys.excepthook = lambda *_: print('hooked'); 1 / 0", {}, "hooked"),
        slow(
            "try: 1 / 0\n            finally: jax.distributed.shutdown()", {}, "ZeroDivisionError"
        ),
        slow("os._exit(0)", MPI_ONLY, "rank 1 has finished its script"),
        slow("1 / 0", GLOO, "ZeroDivisionError"),
        (
            "time.sleep(99)",
            {"JAXMPI_TIMEOUT": " 1.5 "},
            "not arrived: rank 1; that is past JAXMPI_TIMEOUT",
        ),
        slow("time.sleep(99)", {"JAXMPI_TIMEOUT": "1", **MPI_ONLY}, "waiting for rank 1"),
        ("check_sum(6)", {}, "ranks disagree"),
        slow(
            "check(mapped(lambda v: lax.psum(v, 'i'), rows(5, 'i4')), np.int32(0))", {}, "int32[5]"
        ),
        slow(
            "check(mapped(lambda v: lax.pmax(v, 'i'), rows(5)), np.float32(0))",
            {},
            "all-reduce (max)",
        ),
        slow(
            "check(mapped(lambda v: lax.all_gather(v, 'i'), rows(5)), np.float32(0))",
            {},
            "all-gather of float32[5]",
        ),
    ],
)
def test_other_ways_to_fail(statement, env, phrase):
    job(rank_1(statement), env=env, timeout=30).failed(phrase)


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
    code = f"""
        import ctypes
        recovers = ctypes.CDLL("{library}")
        recovers.install()
        jax.distributed.initialize()
        recovers.touch()
        check_sum()
        RANK and sys.exit(3)
    """
    result = job(code, timeout=30)
    result.failed("rank 1 failed, ending the job: sys.exit(3)")
    assert (result.status, "SIGSEGV" in result.err) == (3, False)


@pytest.mark.slow
def test_a_crash_is_named_and_faulthandler_still_runs():
    result = job(rank_1("import ctypes; ctypes.string_at(0)"), env={"PYTHONFAULTHANDLER": 1})
    result.failed("Fatal Python error", "rank 1 crashed with SIGSEGV")


def test_a_failing_rank_flushes_its_files(tmp_path):
    job(rank_1(f"log = open('{tmp_path}/log', 'w'); log.write('kept'); 1 / 0")).failed("Zero")
    assert (tmp_path / "log").read_text() == "kept"


@pytest.mark.slow
def test_on_gloo_a_rank_that_leaves_ends_the_job_by_jaxs_limit():
    code = "jax.distributed.initialize(shutdown_timeout_seconds=2); time.sleep(99 * RANK)"
    job(code, env=GLOO, timeout=30).failed("hutdown")


@pytest.mark.parametrize(
    ("failure", "status"), [("assert 0, 'too early'", 1), slow("time.sleep(2); sys.exit(7)", 7)]
)
@pytest.mark.parametrize("under", each(*NAMES))
def test_a_failure_before_initialize_ends_a_job_whose_other_rank_calls_it(under, failure, status):
    code = f"""
        if RANK == 1:
            print("failing at", time.time(), flush=True)
            {failure}
        jax.distributed.initialize()
    """
    result = job(code, under=under, timeout=30)
    result.failed(*["too early"] * (status == 1))
    assert seconds_to_end(result) < PROMISED_SECONDS
    kernel_tells = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 15)
    assert result.status == status or not kernel_tells, result


@pytest.mark.parametrize(
    ("statement", "env"),
    [
        ("try: sys.exit(3)\n            finally: jax.distributed.shutdown()", {}),
        slow("try: sys.exit(3)\n            finally: jax.distributed.shutdown()", GLOO),
        ("jax.distributed.shutdown(); sys.exit(3)", {}),
        slow("jax.distributed.shutdown(); sys.exit(3)", MPI_ONLY),
        slow("import atexit; atexit.register(jax.distributed.shutdown); sys.exit(3)", {}),
    ],
)
def test_shutdown_does_not_hide_the_scripts_status(statement, env):
    result = job(rank_1(statement), env=env, timeout=30)
    assert result.status == 3, result
    assert "rank 1 failed, ending the job: sys.exit(3)" in result.err.partition("\n")[0]


@pytest.mark.parametrize("first", ["", slow("own = sys.exit; sys.exit = lambda code: own(code)")])
def test_the_status_of_a_main_function_counts(tmp_path, first):
    (tmp_path / "main.py").write_text(f"""
import sys, time
{first}
def main():
    import jax
    jax.distributed.initialize()
    return 3 if jax.process_index() else time.sleep(60)
sys.exit(main())
""")
    assert job([tmp_path / "main.py"], timeout=30).status == 3


@pytest.mark.slow
def test_on_gloo_a_shutdown_in_an_except_block_is_not_put_off():
    code = """
        jax.distributed.initialize(shutdown_timeout_seconds=3)
        check_sum(); report()
        try:
            1 / 0
        except ZeroDivisionError:
            jax.distributed.shutdown()
        time.sleep(6 * RANK)
    """
    job(code, env=GLOO).succeeded(2, "gloo")


@pytest.mark.slow
def test_a_script_may_survive_the_exception_under_which_it_shut_down():
    code = """
        for _ in range(2):
            jax.distributed.initialize()
            try:
                1 / RANK
                jax.distributed.shutdown()
            except ZeroDivisionError:
                jax.distributed.shutdown()
        jax.distributed.initialize(); check_sum(); report()
    """
    job(code).succeeded(2)


@pytest.mark.slow
def test_a_rank_that_never_calls_initialize():
    code = "time.sleep(60) if RANK else jax.distributed.initialize(initialization_timeout=2)"
    job(code, timeout=30).failed("waited 2 s for the other ranks")


@BOTH_PATHS
@pytest.mark.slow
def test_a_slow_rank_is_reported_once_for_the_job_and_awaited_asleep(env):
    code = """
        import jaxmpi._runtime.job
        jaxmpi._runtime.job.REPORT_SECONDS = 2
        jax.distributed.initialize()
        check_sum()
        start = time.process_time()
        time.sleep(6 * (RANK == 0))
        check_sum()
        report(busy=time.process_time() - start)
    """
    result = job(code, 3, env)
    assert result.succeeded(3)[1]["busy"] < 1.5  # A rank that spins takes all 6 s.
    assert re.fullmatch(
        r"jaxmpi: rank [12] has waited .* all-reduce \(sum\) .* rank 0 .*\n"
        r"  rank 0 is at `<module>`, <string>:\d+\n  ranks 1\u20132 wait in all-reduce of .*\n",
        result.err,
    )


@pytest.mark.slow
def test_a_rank_may_work_on_after_the_others_have_finished():
    code = """
        jax.distributed.initialize(shutdown_timeout_seconds=1)
        check_sum()
        time.sleep(5 * RANK)
        report()
    """
    job(code, env={"JAXMPI_TIMEOUT": "3"}).succeeded(2)


@pytest.mark.per_jax
@pytest.mark.parametrize("devices", ["jax.devices()", slow("jax.devices()[1::2]")])
def test_work_that_was_never_awaited_finishes(devices):
    """Rank 0 is still computing, with its result dropped, long after its script has ended."""
    code = f"""
        jax.config.update("jax_num_cpu_devices", 2)
        jax.distributed.initialize()
        def slow(v):
            steps = 300 * (v[0, 0] == first)
            square = lax.fori_loop(0, steps, lambda _, m: jax.numpy.sin(m @ m), v.reshape(700, 700))
            return lax.psum(square.reshape(1, -1), "i")
        devices = {devices}
        x = rows(490_000, count=len(devices))
        first = x[0, 0]
        assert first not in x[1:, 0]
        result = mapped(slow, x, devices)
        RANK == 0 or result.block_until_ready()
        del result
        report()
    """
    job(code, env=MPI_ONLY).succeeded(2)
