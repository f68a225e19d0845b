"""Ctrl-C, SIGTERM, and a launcher that dies."""

import signal
import time

import pytest

import jobs
from jobs import GLOO, MPI_ONLY, PROMISED_SECONDS, signal_ranks, slow

# Long enough to outlast every limit that applies to a failure.
SAVING_SECONDS = 7
STUCK = ["signals/stuck.py"]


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


def interrupted(program, ranks=2, through_launcher=False, **options):
    running = jobs.start(program, ranks, **options)
    if through_launcher:
        running.await_output("ready", ranks)
        running.process.send_signal(signal.SIGINT)
    else:
        signal_ranks(running, ranks, signal.SIGINT)
    return running.finish(40)


@pytest.mark.slow
def test_ctrl_c_waits_for_a_long_call(under):
    program = ["signals/long_call.py", SAVING_SECONDS]
    # Open MPI's mpiexec does not pass it on.
    interrupted(program, through_launcher=under == "mpich5", under=under).succeeded(2)


@pytest.mark.parametrize(
    ("ending", "env", "status"),
    [("raise", {}, 130), ("exit", MPI_ONLY, 3), ("raise", GLOO, 130)],
)
@pytest.mark.slow
def test_after_ctrl_c_one_rank_may_save_while_the_others_stop(tmp_path, ending, env, status):
    program = ["signals/one_rank_saves.py", SAVING_SECONDS, tmp_path / "state", ending]
    assert interrupted(program, env=env).status == status
    assert (tmp_path / "state").read_text() == "saved"


@pytest.mark.slow
def test_after_ctrl_c_a_rank_that_is_a_step_ahead_may_save(tmp_path):
    program = ["signals/a_step_ahead.py", SAVING_SECONDS, tmp_path / "state"]
    assert interrupted(program).status == 130
    assert (tmp_path / "state").read_text() == "saved"


@pytest.mark.slow
def test_after_ctrl_c_a_rank_may_save_in_a_handler_that_it_set_late(tmp_path):
    program = ["signals/late_handler.py", SAVING_SECONDS, tmp_path / "state"]
    assert interrupted(program).status == 130
    assert (tmp_path / "state").read_text() == "saved"


@pytest.mark.slow
def test_a_failure_long_after_a_ctrl_c_ends_the_job():
    assert interrupted(["signals/later_failure.py"]).status == 3


@pytest.mark.slow
def test_ctrl_c_on_one_rank_alone_is_a_failure():
    running = jobs.start(
        "jax.distributed.initialize(); RANK and print('ready', os.getpid()); time.sleep(60)"
    )
    signal_ranks(running, 1, signal.SIGINT)
    assert running.finish(PROMISED_SECONDS).status == 130


@pytest.mark.parametrize("order", ["before", slow("after")])
def test_ranks_that_catch_sigterm_can_save(under, order, tmp_path):
    running = jobs.start(["signals/catches_sigterm.py", order, tmp_path], under=under)
    signal_ranks(running, 2, signal.SIGTERM)
    running.finish().succeeded(2)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["whole"] * 2


@pytest.mark.slow
@pytest.mark.per_jax
def test_jaxs_preemption_notice_still_works():
    running = jobs.start(["signals/preemption_notice.py"])
    signal_ranks(running, 2, signal.SIGTERM)
    first, second = running.finish().succeeded(2)
    assert first["step"] == second["step"]


@pytest.mark.parametrize("name", ["SIGUSR1", slow("SIGXCPU")])
def test_a_rank_names_the_signal_that_ends_it(name):
    code = f"jax.distributed.initialize(); os.kill(os.getpid(), signal.{name}); time.sleep(60)"
    jobs.job(code, 1, timeout=30).failed(f"jaxmpi: rank 0 was ended by {name}")


@pytest.mark.per_jax
@pytest.mark.slow
def test_a_sigterm_is_kept_while_the_script_compiles():
    jobs.job(["signals/early_sigterm.py", "compile"], timeout=60).succeeded(2)


@pytest.mark.slow
def test_a_sigterm_is_not_kept_for_ever():
    jobs.job(["signals/early_sigterm.py", "sleep"], timeout=40).failed("1 was ended by SIGTERM")
