"""A failure ends the job with its cause; a slow rank is no failure."""

import os
import re
import signal

import pytest

import jobs
from jobs import job

# The 10 s are a promise about hangs, far above what the job takes.
PROMISED_SECONDS = 10
MPI_ONLY = {"JAXMPI_SHARED_MEMORY": "0"}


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
        ("os._exit(4)", "rank 1 failed, ending the job: os._exit(4)", 4),
        ("import ctypes; ctypes.string_at(0)", "rank 1 crashed with SIGSEGV", None),
        ("os.kill(os.getpid(), signal.SIGKILL)", "rank 1 was killed", None),
        ("pass", "rank 1 has finished its script, but is awaited in all-reduce", 1),
    ],
)
def test_one_rank_ends_the_job(under, statement, cause, status):
    before = set(os.listdir("/dev/shm"))
    result = job(rank_1(statement), 3, under=under, timeout=40)
    result.failed(*(f"said by {rank}\n" for rank in range(3)))
    assert cause in result.err.partition("\n")[0], result
    assert result.status == (status or result.status)
    assert result.ended - float(re.search(r"failing at (\S+)", result.out)[1]) < PROMISED_SECONDS
    assert set(os.listdir("/dev/shm")) <= before
    assert ("Traceback" in result.err) == statement.startswith("raise")


@pytest.mark.parametrize(
    ("statement", "env", "phrase"),
    [
        ("raise SystemExit('no data')", {}, "sys.exit('no data')"),
        ("import threading; threading.Timer(99, int).start(); 1 / 0", {}, "ZeroDivisionError"),
        ("sys.excepthook = lambda *_: print('hooked'); 1 / 0", {}, "hooked"),
        ("try: 1 / 0\n            finally: jax.distributed.shutdown()", {}, "ZeroDivisionError"),
        ("os._exit(0)", MPI_ONLY, "rank 1 has finished its script"),
        ("1 / 0", {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo"}, "ZeroDivisionError"),
        (
            "time.sleep(99)",
            {"JAXMPI_TIMEOUT": " 1.5 "},
            "not arrived: rank 1; that is past JAXMPI_TIMEOUT",
        ),
        ("time.sleep(99)", {"JAXMPI_TIMEOUT": "1", **MPI_ONLY}, "waiting for rank 1"),
        ("check_sum(6)", {}, "ranks disagree"),
        ("check(mapped(lambda v: lax.psum(v, 'i'), rows(5, 'i4')), 0)", {}, "5 int32"),
        ("check(mapped(lambda v: lax.pmax(v, 'i'), rows(5)), 0)", {}, "all-reduce (max)"),
        ("check(mapped(lambda v: lax.all_gather(v, 'i'), rows(5)), 0)", {}, "all-gather of 5"),
    ],
)
def test_other_ways_to_fail(statement, env, phrase):
    job(rank_1(statement), env=env, timeout=30).failed(phrase)


def test_a_failing_rank_flushes_its_files(tmp_path):
    job(rank_1(f"log = open('{tmp_path}/log', 'w'); log.write('kept'); 1 / 0")).failed("Zero")
    assert (tmp_path / "log").read_text() == "kept"


def test_on_gloo_a_rank_that_leaves_ends_the_job_by_jaxs_limit():
    code = "jax.distributed.initialize(shutdown_timeout_seconds=2); time.sleep(99 * RANK)"
    job(code, env={"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo"}, timeout=30).failed("hutdown")


def test_a_failure_before_initialize(under):
    code = "assert RANK == 0, 'too early'; jax.distributed.initialize()"
    job(code, under=under, timeout=30).failed("too early")


def test_a_rank_that_never_calls_initialize():
    code = "RANK == 1 or jax.distributed.initialize(initialization_timeout=2)"
    job(code, timeout=30).failed("waited 2 s for the other ranks")


STUCK = """
    jax.distributed.initialize()
    check_sum()
    print("ready", os.getpid())
    mapped(lambda v: lax.while_loop(lambda v: v[0, 0] >= 0, lambda v: lax.pmax(v, "i"), v), rows(1))
    check_sum()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_launcher_ends_every_rank(under, number):
    running = jobs.start(STUCK, 3, under=under)
    running.await_output("ready", 3)
    running.process.send_signal(number)
    assert running.finish(PROMISED_SECONDS).status != 0


def signal_ranks(running, count, number=signal.SIGTERM):
    for pid in re.findall(r"ready (\d+)", running.await_output("ready", count)):
        os.kill(int(pid), number)


@pytest.mark.parametrize("order", ["before", "after"])
def test_ranks_that_catch_sigterm_can_save(under, order, tmp_path):
    catch = "signal.signal(signal.SIGTERM, lambda *_: warned.append(1))"
    code = f"""
        warned = []
        {catch if order == "before" else ""}
        jax.distributed.initialize()
        {catch if order == "after" else ""}
        print("ready", os.getpid())
        while not warned:
            time.sleep(0.01)
        check_sum()
        open(f"{tmp_path}/{{RANK}}", "w").write("whole")
        report()
    """
    running = jobs.start(code, under=under)
    signal_ranks(running, 2)
    running.finish().succeeded(2)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["whole"] * 2


def test_jaxs_preemption_notice_still_works():
    code = """
        from jax.experimental.multihost_utils import reached_preemption_sync_point
        jax.distributed.initialize()
        step = 0
        while not reached_preemption_sync_point(step):
            check_sum()
            step or print("ready", os.getpid())
            step += 1
        report(step=step)
    """
    running = jobs.start(code)
    signal_ranks(running, 2)
    first, second = running.finish().succeeded(2)
    assert first["step"] == second["step"]


@pytest.mark.parametrize("env", [{}, MPI_ONLY], ids=["shm", "mpi"])
def test_a_slow_rank_is_reported_once_and_awaited_asleep(env):
    code = """
        import jaxmpi._runtime.job
        jaxmpi._runtime.job.REPORT_SECONDS = 2
        jax.distributed.initialize()
        check_sum()
        start = time.process_time()
        time.sleep(6 * RANK)
        check_sum()
        report(busy=time.process_time() - start)
    """
    result = job(code, env=env)
    assert result.succeeded(2)[0]["busy"] < 1.5  # A rank that spins takes all 6 s.
    assert re.fullmatch(
        r"jaxmpi: rank 0 has waited .* all-reduce \(sum\) .* rank 1 .*\n", result.err
    )


def test_a_rank_may_work_on_after_the_others_have_finished():
    code = """
        jax.distributed.initialize(shutdown_timeout_seconds=1)
        check_sum()
        time.sleep(5 * RANK)
        report()
    """
    job(code, env={"JAXMPI_TIMEOUT": "3"}).succeeded(2)


@pytest.mark.parametrize("devices", ["jax.devices()", "jax.devices()[1::2]"])
def test_work_that_was_never_awaited_finishes(devices):
    """Rank 0 is still computing, with its result dropped, long after its script has ended."""
    code = f"""
        jax.config.update("jax_num_cpu_devices", 2)
        jax.distributed.initialize()
        def slow(v):
            steps = 300 * (lax.axis_index("i") == 0)
            square = lax.fori_loop(0, steps, lambda _, m: jax.numpy.sin(m @ m), v.reshape(700, 700))
            return lax.psum(square.reshape(1, -1), "i")
        devices = {devices}
        result = mapped(slow, rows(490_000, count=len(devices)), devices)
        RANK == 0 or result.block_until_ready()
        del result
        report()
    """
    job(code, env=MPI_ONLY).succeeded(2)
