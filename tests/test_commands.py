"""jaxmpi run, doctor and bench."""

import json
import os
import re
import signal
import sys
from importlib import metadata

import pytest

import jobs
from jaxmpi._tools.cli import bench
from jobs import jaxmpi


@pytest.mark.parametrize("name", jobs.each(*jobs.NAMES))
def test_run_starts_the_launcher_that_fits(script, name):
    typed = [":", "-n", "a b", "$HOME", "", "--tag", "*"]
    code = "jax.distributed.initialize(); check_sum(); "
    code += "report(devices=jax.device_count(), argv=sys.argv[1:])"
    env = {
        "JAXMPI_LIBRARY": jobs.mpi(name).library,
        "JAX_PLATFORMS": "cuda",
        "OMPI_ALLOW_RUN_AS_ROOT": None,
    }
    result = jaxmpi("run", "-n", "3", "--devices", "2", script(code), *typed, env=env)
    assert [(r["devices"], r["argv"]) for r in result.succeeded(3)] == [(6, typed)] * 3


def test_run_keeps_lines_whole_and_tags_them(tmp_path):
    code = "import os, time\n"
    code += "for piece in (b'a', b'b', b'c\\n', b'end'): os.write(1, piece); time.sleep(0.1)"
    (tmp_path / "pieces.py").write_text(code)
    result = jaxmpi("run", "-n", "2", "--tag", "-m", "pieces", cwd=tmp_path)
    assert sorted(result.out.splitlines()) == ["[0] abc", "[0] end", "[1] abc", "[1] end"]


@pytest.mark.per_jax
@pytest.mark.parametrize("first", ["jax.distributed.initialize()", "pass"])
def test_run_exits_with_the_failing_ranks_status(script, under, first):
    path = script(f"{first}; RANK == 1 and sys.exit(7); time.sleep(60)")
    env = {"JAXMPI_LIBRARY": jobs.mpi(under).library}
    assert jaxmpi("run", "-n", "2", path, env=env, timeout=30).status == 7


@pytest.mark.slow
def test_run_passes_on_ctrl_c(script):
    path = script("jax.distributed.initialize(); print('ready'); time.sleep(60)")
    running = jobs.Running([sys.executable, "-m", "jaxmpi", "run", "-n", "2", path])
    running.await_output("ready", 2)
    running.process.send_signal(signal.SIGINT)
    assert running.finish(15).status == 130


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("run -n 0 x.py", "not a positive whole number"),
        ("run -n 2", "nothing to run"),
        ("run -n 2 missing.py", "there is no script missing.py"),
        ("bench --sizes huge", "not a size"),
        ("bench --json /missing/out.json", "cannot write"),
        ("wheels --output x --rocm-path /opt", "Add --from-source"),
        ("patches export ~nosuch/x", "a user who does not exist"),
        ("patches check --jax /missing", "no source tree of jax"),
    ],
)
def test_bad_arguments(arguments, phrase):
    result = jaxmpi(*arguments.split())
    result.failed(phrase)
    assert "Traceback" not in result.err


@pytest.mark.parametrize("arguments", [["doctor"], ["run", "-n", "2", __file__]])
def test_without_mpi_it_says_what_to_install(arguments):
    code = "import sys, jaxmpi._tools.cli, jaxmpi._bootstrap.mpi.search as s; "
    code += "s._FILE_NAMES = {'any': ['libnone.so']}; sys.exit(jaxmpi._tools.cli.main())"
    jobs.run([sys.executable, "-c", code, *arguments]).failed("no MPI library", "pip install mpich")


def test_version():
    result = jaxmpi("--version")
    assert (result.status, result.out) == (0, f"jaxmpi {metadata.version('jaxmpi')}\n")


def test_export_fills_the_working_folder_and_prints_commands_to_paste(tmp_path):
    folder = tmp_path / "my $patches"
    folder.mkdir()
    inode = folder.stat().st_ino
    result = jaxmpi("patches", "export", ".", cwd=folder)
    assert (folder.stat().st_ino, sorted(os.listdir(folder))) == (inode, ["jax", "xla"])
    pasted = result.out.splitlines()[0].partition("git am ")[2]
    listed = jobs.run(["sh", "-c", f"printf '%s\\n' {pasted}"]).out.splitlines()
    assert listed == sorted(map(str, (folder / "jax").iterdir()))


def test_doctor_proves_the_installation():
    result = jaxmpi("doctor", "--json")
    found = json.loads(result.out)
    assert (result.status, found["ok"], found["problems"]) == (0, True, [])
    assert found["facts"]["jaxlib"].endswith("official")
    assert found["facts"]["sum"].startswith("right, over 2 ranks")
    assert len(found["facts"]["binding"]) == 2


@pytest.mark.slow
def test_doctor_under_a_launcher_prints_one_table(under):
    result = jobs.run([*jobs.mpi(under).launch(3), sys.executable, "-m", "jaxmpi", "doctor"])
    assert (result.status, result.out.count("JAX will run over MPI.")) == (0, 1), result
    assert "right, over 3 ranks" in result.out


@pytest.mark.parametrize(
    ("env", "phrases"),
    [
        ({"JAXMPI_LIBRARY": "/gone.so"}, ["JAXMPI_LIBRARY=/gone.so", "Set it to"]),
        ({"JAXMPI_DISABLE": "1"}, ["JAXMPI_DISABLE", "Unset it"]),
        ({"JAXMPI_TIMEOUT": "x"}, ["JAXMPI_TIMEOUT='x'"]),
        ({"JAXMPI_LIBRARY": "~nosuch/x", "JAXMPI_LIB": "x"}, ["no such file", "The nearest is"]),
        ({"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo"}, ["chooses gloo"]),
    ],
)
def test_doctor_names_cause_and_remedy(env, phrases):
    jaxmpi("doctor", env=env).failed("would NOT run", *phrases)


@pytest.mark.matrix
def test_doctor_notices_a_launcher_from_another_mpi():
    env = {"JAXMPI_LIBRARY": jobs.mpi("openmpi5").library}
    env["PATH"] = f"{os.path.dirname(jobs.mpi().mpiexec)}:{os.environ['PATH']}"
    phrases = ["Hydra", "Open MPI", "that MPI's own mpiexec", "would NOT run"]
    jaxmpi("doctor", env=env).failed(*phrases)
    jobs.run([*jobs.mpi().launch(2), sys.executable, "-m", "jaxmpi", "doctor"], env).failed(
        *phrases
    )


def test_bench_compares_a_type_with_float32(tmp_path):
    arguments = "--sizes 8KiB --rounds 1 --types bfloat16 --operations all_reduce --peers float32"
    result = jaxmpi("bench", *arguments.split(), "--json", tmp_path / "out.json")
    assert result.status == 0, result
    (row,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert list(row["seconds"]) == ["jaxmpi", "float32"]
    assert row["traffic"]["shared_memory"]["bytes"] == 2 * 8192


@pytest.mark.slow
def test_bench_times_every_peer(tmp_path):
    files = ["--json", tmp_path / "out.json", "--plot", tmp_path / "out.png"]
    result = jaxmpi("bench", "--sizes", "4 KiB", "--rounds", "1", "--types", "float32", *files)
    assert result.status == 0, result
    rows = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [row["operation"] for row in rows] == [*bench.COLLECTIVES, "train"]
    for row in rows:
        peers = {"jaxmpi", "gloo"} | (set() if row["operation"] == "train" else {"mpi", "copy"})
        assert peers <= set(row["seconds"])
        assert row["traffic"]["shared_memory"]["calls"] > 0
        assert f"\n{row['operation']} " in result.out
    assert "[6/6] reduce_scatter" in result.err  # It would slow gloo in the others.
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_run_gives_one_rank_the_terminal_and_keeps_logs_and_a_profile(tmp_path):
    script = jobs.PROGRAMS / "commands" / "stops_in_debugger.py"
    options = ["--terminal", "1", "--logs", tmp_path / "logs", "--profile", tmp_path / "profile"]
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"p 'rank', RANK, os.isatty(0)\ncontinue\n")
    command = [sys.executable, "-m", "jaxmpi", "run", "-n", "3", *options, script]
    result = jobs.run(["sh", "-c", f'exec "$@" < {os.ttyname(terminal)}', "-", *command])
    os.close(keyboard)
    os.close(terminal)
    assert result.status == 0, result
    assert re.search(r"\(Pdb\) .*\('rank', 1, True\)", result.out, re.DOTALL), result
    assert sorted((tmp_path / "logs" / "rank-2.log").read_text().splitlines()) == ["err 2", "out 2"]
    assert "profile of 3 ranks" in (tmp_path / "logs" / "rank-0.log").read_text()
    assert json.loads((tmp_path / "profile" / "profile.json").read_text())["complete"]


@pytest.mark.parametrize(
    ("option", "phrase"),
    [("--terminal=2", "there is no rank 2"), ("--logs=/dev/null/x", "cannot write logs")],
)
def test_run_refuses_what_it_cannot_do(option, phrase):
    jobs.jaxmpi("run", "-n", "2", option, "-m", "this").failed(phrase)
