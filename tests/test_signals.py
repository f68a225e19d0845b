"""Ctrl-C, SIGTERM, and a launcher that dies."""

import signal
import time

import pytest

import jobs
from jobs import GLOO, MPI_ONLY, PROMISED_SECONDS, signal_ranks, slow

# Long enough to outlast every limit that applies to a failure.
SAVING_SECONDS = 7
STUCK = """
    import ctypes
    jax.distributed.initialize()
    check_sum()
    sigwait = ctypes.PyDLL(None).sigwait  # It holds the GIL too.
    try:
        print("ready", os.getpid())
        sigwait(bytes(128), ctypes.byref(ctypes.c_int()))
    except KeyboardInterrupt:  # It came just before the call.
        sigwait(bytes(128), ctypes.byref(ctypes.c_int()))
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_ranks_end_with_their_launcher(under, number):
    running = jobs.start(STUCK, under=under)
    running.await_output("ready", 2)
    running.process.send_signal(number)
    assert running.finish(PROMISED_SECONDS).status != 0


@pytest.mark.parametrize("to_launcher", [False, slow(True)])
def test_a_second_ctrl_c_ends_the_job(under, to_launcher):
    running = jobs.start(STUCK, under=under)
    running.await_output("ready", 2)
    for _ in range(2):
        if to_launcher:
            running.process.send_signal(signal.SIGINT)
        else:
            signal_ranks(running, 2, signal.SIGINT)
        time.sleep(0.5)
    result = running.finish(PROMISED_SECONDS)
    # At its own second SIGINT, MPICH's mpiexec kills the ranks, and its status may then be 0.
    if not (to_launcher and under == "mpich5"):
        result.failed()
    assert to_launcher or (result.status, "a second SIGINT" in result.err) == (130, True), result


def interrupted(body, ranks=2, through_launcher=False, **options):
    start = "jax.distributed.initialize(); check_sum()\n"
    running = jobs.start("    " + start + body, ranks, **options)
    if through_launcher:
        running.await_output("ready", ranks)
        running.process.send_signal(signal.SIGINT)
    else:
        signal_ranks(running, ranks, signal.SIGINT)
    return running.finish(40)


@pytest.mark.slow
def test_ctrl_c_waits_for_a_long_call(under):
    body = f"""
    import hashlib
    start = time.monotonic()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10**5)
    rounds = int(10**5 * {SAVING_SECONDS} / (time.monotonic() - start))
    try:
        print("ready", os.getpid())
        hashlib.pbkdf2_hmac("sha256", b"", b"", rounds)
    except KeyboardInterrupt:
        check_sum()
        report()
    """
    # Open MPI's mpiexec does not pass it on.
    interrupted(body, through_launcher=under == "mpich5", under=under).succeeded(2)


@pytest.mark.parametrize(
    ("ending", "env", "status"),
    [("raise", {}, 130), ("sys.exit(3)", MPI_ONLY, 3), ("raise", GLOO, 130)],
)
@pytest.mark.slow
def test_after_ctrl_c_one_rank_may_save_while_the_others_stop(tmp_path, ending, env, status):
    body = f"""
    try:
        print("ready", os.getpid())
        time.sleep(60)
    except KeyboardInterrupt:
        if RANK:
            {ending}
        time.sleep({SAVING_SECONDS})
        left_open = open("{tmp_path}/state", "w")
        left_open.write("saved")
    """
    assert interrupted(body, env=env).status == status
    assert (tmp_path / "state").read_text() == "saved"


@pytest.mark.slow
def test_after_ctrl_c_a_rank_that_is_a_step_ahead_may_save(tmp_path):
    body = f"""
    try:
        if RANK == 0:
            mapped(lambda v: lax.psum(v.reshape(99, 99) @ v.reshape(99, 99), "i"), rows(99 * 99))
        print("ready", os.getpid())
        time.sleep(60)
    finally:
        if RANK == 0:
            time.sleep({SAVING_SECONDS})
            open("{tmp_path}/state", "w").write("saved")
    """
    assert interrupted(body).status == 130
    assert (tmp_path / "state").read_text() == "saved"


@pytest.mark.slow
def test_after_ctrl_c_a_rank_may_save_in_a_handler_that_it_set_late(tmp_path):
    body = f"""
    def save(*_):
        time.sleep({SAVING_SECONDS})
        open("{tmp_path}/state", "w").write("saved")
        sys.exit()
    RANK or signal.signal(signal.SIGINT, save)
    print("ready", os.getpid())
    time.sleep(60)
    """
    assert interrupted(body).status == 130
    assert (tmp_path / "state").read_text() == "saved"


@pytest.mark.slow
def test_a_failure_long_after_a_ctrl_c_ends_the_job():
    body = """
    try:
        print("ready", os.getpid())
        time.sleep(60)
    except KeyboardInterrupt:
        time.sleep(4)
    RANK and sys.exit(3)
    squared = lambda v: lax.psum(v.reshape(99, 99) @ v.reshape(99, 99), "i")
    mapped(squared, rows(99 * 99)).block_until_ready()
    """
    assert interrupted(body).status == 3


@pytest.mark.slow
def test_ctrl_c_on_one_rank_alone_is_a_failure():
    running = jobs.start(
        "jax.distributed.initialize(); RANK and print('ready', os.getpid()); time.sleep(60)"
    )
    signal_ranks(running, 1, signal.SIGINT)
    assert running.finish(PROMISED_SECONDS).status == 130


@pytest.mark.parametrize("order", ["before", slow("after")])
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
    signal_ranks(running, 2, signal.SIGTERM)
    running.finish().succeeded(2)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["whole"] * 2


@pytest.mark.slow
@pytest.mark.per_jax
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
    signal_ranks(running, 2, signal.SIGTERM)
    first, second = running.finish().succeeded(2)
    assert first["step"] == second["step"]


@pytest.mark.parametrize("name", ["SIGUSR1", slow("SIGXCPU")])
def test_a_rank_names_the_signal_that_ends_it(name):
    code = f"jax.distributed.initialize(); os.kill(os.getpid(), signal.{name}); time.sleep(60)"
    jobs.job(code, 1, timeout=30).failed(f"jaxmpi: rank 0 was ended by {name}")


EARLY_SIGTERM = """
    from jax.experimental import multihost_utils
    from jaxmpi._jax.start import preemption
    preemption._KEPT_SECONDS = 3
    jax.distributed.initialize()
    RANK and os.kill(os.getpid(), signal.SIGTERM)
    {}
    step = 0
    while not multihost_utils.reached_preemption_sync_point(step):
        check_sum()
        step += 1
    report()
"""


@pytest.mark.per_jax
@pytest.mark.slow
def test_a_sigterm_is_kept_while_the_script_compiles():
    jobs.job(EARLY_SIGTERM.format("jax.jit(lambda: time.sleep(4.5))()"), timeout=60).succeeded(2)


@pytest.mark.slow
def test_a_sigterm_is_not_kept_for_ever():
    jobs.job(EARLY_SIGTERM.format("time.sleep(60)"), timeout=40).failed("1 was ended by SIGTERM")
