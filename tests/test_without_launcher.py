"""Plain python, processes that meet at an explicit coordinator, and scripts that never connect."""

import json
import os
import re
import signal
import sys

import pytest

import jobs
import srun
from jaxmpi._jax.private import releases
from jobs import PROMISED_SECONDS, SUM, Running, python, slow

NO_MPI = {"JAXMPI_LIBRARY": "/missing"}
CONNECT = 'jax.distributed.initialize(os.environ["ADDRESS"], int(os.environ["SIZE"]), RANK{})\n'


def places(size):
    """`common.RANK` reads PMIX_RANK, which by itself names no launcher."""
    job = NO_MPI | {"ADDRESS": f"localhost:{jobs.free_port()}", "SIZE": size}
    return [job | {"PMIX_RANK": rank} for rank in range(size)]


def start(code, size=2, env=None, only=None, arguments=""):
    """`only` has more variables for some of the processes. A program in a file connects itself."""
    command = python(CONNECT.format(arguments) + code if isinstance(code, str) else code)
    more = [(env or {}) | (only or {}).get(rank, {}) for rank in range(size)]
    return [Running(command, place | own) for place, own in zip(places(size), more, strict=True)]


def finish(processes, seconds=60):
    return [each.finish(seconds) for each in processes]


def shared_calls(report):
    assert report["library"] is None
    return report["traffic"]["shared_memory"]["calls"]


@pytest.mark.per_jax
def test_plain_python_is_a_job_of_one():
    code = SUM + "; import atexit; atexit.register(print, 'clean'); assert 0, 'its own'"
    result = jobs.run(python(code), NO_MPI | {"JAX_NUM_CPU_DEVICES": 3})
    assert (result.status, shared_calls(result.reports[0]), result.out[-6:]) == (1, 3, "clean\n")
    assert re.findall("jaxmpi: .*", result.err) == [
        "jaxmpi: no launcher started this process, so it is a job of one process"
    ]


@pytest.mark.per_jax
def test_two_jobs_on_a_node_each_have_their_shared_memory_and_a_profile(tmp_path):
    code = "check_sum(); report()"
    first, second = start(code, 2, {"JAXMPI_PROFILE": tmp_path}), start(code, 3)
    results = finish(first + second)
    reports = [result.succeeded(1)[0] for result in results]
    assert [(each["size"], shared_calls(each)) for each in reports] == [(2, 1)] * 2 + [(3, 1)] * 3
    assert [result.err for result in results[1:]] == [""] * 4
    assert json.loads((tmp_path / "profile.json").read_text())["complete"]


@pytest.mark.parametrize(
    ("mistake", "phrase", "status"),
    [
        ("RANK == 1 and sys.exit(3); time.sleep(60)", "rank 1 failed", 3),
        slow("RANK or os.kill(os.getpid(), 9); time.sleep(60)", "rank 0 was killed", 1),
        slow("RANK or mapped(lambda v: lax.psum(v * v, 'i'), rows(5)); check_sum()", "of step", 1),
        slow("check_sum(RANK + 1) if RANK < 2 else None", "jaxmpi: rank", 1),
    ],
)
def test_a_failure_ends_all_with_its_cause(mistake, phrase, status):
    results = finish(start(f"check_sum(); print(time.time()); {mistake}", 3), 30)
    assert phrase in "".join(result.err for result in results), results
    assert [result.status for result in results[1:]] == [status] * 2, results
    assert results[-1].ended - float(results[0].out) < PROMISED_SECONDS


@pytest.mark.slow
def test_a_deadlock_is_found():
    program = ["without_launcher/deadlock.py"]
    assert "out of step" in "".join(result.err for result in finish(start(program, 3), 30))


@pytest.mark.slow
@pytest.mark.parametrize("absent", [0, 1])
def test_if_one_lacks_jaxmpi_all_get_gloo_and_one_line(absent):
    results = finish(start("check_sum(); report()", 3, only={absent: {"JAXMPI_DISABLE": 1}}))
    for result in results:
        result.succeeded(1, "gloo")
    (line,) = re.findall("jaxmpi: .*", "".join(result.err for result in results))
    assert f"process {absent} lacks jaxmpi" in line


@pytest.mark.slow
def test_a_choice_of_gloo_wins():
    for result in finish(start("check_sum(); report()", env=jobs.GLOO)):
        result.succeeded(1, "gloo")
        assert "jaxmpi" not in result.err


@pytest.mark.slow
def test_on_several_nodes_they_get_gloo_and_one_line(cluster):
    command = python(CONNECT.format("") + "report()")
    address = {"ADDRESS": f"{cluster.hosts[0]}:5000"}
    results = finish(
        [cluster.on(at // 2, command, env | address) for at, env in enumerate(places(3))]
    )
    for result in results:
        result.succeeded(1, "gloo")
    assert "".join(result.err for result in results).count("on several nodes") == 1


@pytest.mark.slow
def test_they_may_connect_again_and_then_get_gloo_in_another_job():
    for result in finish(start(["without_launcher/connects_again.py"])):
        assert result.status == 0, result
        assert re.findall(r'"backend": "(\w+)', result.out) == ["mpi", "gloo"]


@pytest.mark.slow
def test_they_must_be_tuned_alike():
    results = finish(start("", only={1: {"JAXMPI_TUNE": "window=3"}}))
    assert "window in JAXMPI_TUNE must be the same" in "".join(each.err for each in results)


@pytest.mark.slow
def test_nobody_gets_reduced_mode_unasked():
    code = "import jaxlib.version; jaxlib.__version__ = jaxlib.version.__version__ = '9.0.0'; "
    env = {"JAXMPI_REWRITE": 0, "JAX_NUM_CPU_DEVICES": 2}
    jobs.run(python(code + SUM), env).succeeded(1, "gloo")


@pytest.mark.slow
def test_tasks_of_srun_that_name_their_coordinator_need_no_mpi():
    code = f"jax.distributed.shutdown(); {CONNECT.format('')}check_sum(); report()"
    for result in finish(start(code, only={r: srun.variables(r, 2) for r in (0, 1)})):
        assert shared_calls(result.succeeded(1)[0]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("around", [{}, srun.variables(0, 1)], ids=["alone", "in a step"])
def test_a_tool_may_imitate_slurm_for_jax(around):
    env = NO_MPI | around | srun.STEP | {"SLURM_NTASKS": 2}
    env["JAX_COORDINATOR_ADDRESS"] = f"127.0.0.1:{jobs.free_port()}"
    pair = [Running(python(SUM), env | {"SLURM_PROCID": at, "SLURM_LOCALID": at}) for at in (0, 1)]
    assert [shared_calls(result.succeeded(1)[0]) for result in finish(pair)] == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_inside_a_rank(under, method):
    program = ["without_launcher/pair_of_children.py", method, jobs.free_port()]
    reports = jobs.job(program, 1, under=under).succeeded(2)
    assert list(map(shared_calls, reports)) == [1, 1]


@pytest.mark.per_jax
def test_run_serves_a_script_that_never_connects():
    script = jobs.PROGRAMS / "without_launcher" / "never_connects.py"
    result = jobs.jaxmpi("run", "-n", 1, "--devices", 4, script)
    (report,) = result.succeeded(1)
    assert (shared_calls(report) >= 4, result.err) == (True, "")
    assert report["on_shards"] or not jobs.has(releases.REWRITES)


@pytest.mark.parametrize("first", ["pass", slow("jax.distributed.initialize()")])
def test_run_can_initialize_for_the_script(script, first):
    code = f"{first}; check_sum(); import subprocess\n"
    code += "report(child=subprocess.call([sys.executable, '-c', 'import jax']))"
    result = jobs.jaxmpi("run", "-n", 2, "--initialize", script(code))
    assert [(each["size"], each["child"]) for each in result.succeeded(2)] == [(2, 0)] * 2


@pytest.mark.slow
def test_copies_that_compute_alone_get_one_warning(script):
    code = (
        "RANK and check_sum(); RANK == 2 and (time.sleep(1), os.kill(os.getpid(), signal.SIGHUP))"
    )
    result = jobs.jaxmpi("run", "-n", 3, script(code))
    assert result.err.count("--initialize") == 1
    result.failed("rank 2 was ended by SIGHUP")


def run_in_background(path, *arguments, under="mpich5"):
    command = [sys.executable, "-m", "jaxmpi", "run", "-n", 2, path, *arguments]
    running = Running(command, {"JAXMPI_LIBRARY": jobs.mpi(under).library})
    running.await_output("ready", 2)
    return running


@pytest.mark.parametrize("name", jobs.each(*jobs.NAMES))
def test_run_passes_on_the_warnings_of_a_batch_system(name):
    numbers = [signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGHUP]
    script = jobs.PROGRAMS / "without_launcher" / "hears_signals.py"
    running = run_in_background(script, *map(int, numbers), under=name)
    for number in numbers:
        running.process.send_signal(number)
        running.await_output(f"heard {number}\n", 2)
    running.process.kill()
    running.finish()  # It fails if a process is left.


@pytest.mark.parametrize("first", ["jax.distributed.initialize()", slow("pass")])
def test_run_names_a_rank_that_a_signal_ends(script, first):
    running = run_in_background(script(f"{first}; os.write(1, b'ready\\n'); time.sleep(60)"))
    running.process.send_signal(signal.SIGUSR2)
    result = running.finish(PROMISED_SECONDS)
    assert result.status == 128 + signal.SIGUSR2
    assert (
        len(re.findall(r"jaxmpi: rank \d was (ended by SIGUSR2|killed by signal 12)", result.err))
        == 1
    )


@pytest.mark.per_jax
@jobs.needs(releases.Releases(first="0.10.2"))
@pytest.mark.parametrize("launcher", ["srun", slow("none")])
def test_a_recoverable_job_outlives_a_process(launcher):
    program = ["without_launcher/outlives_a_process.py", launcher]
    env = {"JAX_ENABLE_RECOVERABILITY": 1}
    if launcher == "srun":
        env["SLURM_JOB_ID"] = os.getpid()
        first, _ = finish(srun.tasks(program, env=env))
    else:
        first, _ = finish(start(program, env=env))
    first.succeeded(1, "gloo")
    assert first.err.count("jaxmpi: using gloo, not MPI: jax_enable_recoverability") == 1


@pytest.mark.slow
@jobs.needs(releases.Releases(first="0.10.2"))
def test_a_recoverable_job_under_mpiexec_gets_gloo():
    jobs.job(SUM, env={"JAX_ENABLE_RECOVERABILITY": 1}).succeeded(2, "gloo")
