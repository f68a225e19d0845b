"""What works without jaxmpi works with it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jobs
from jobs import SUM, job, python, run

WRAPPED = ["jax._src.distributed.initialize", "jax._src.xla_bridge.make_cpu_client"]
WRAPPED += ["jax.distributed.initialize"]


def test_python_without_jax_loads_only_the_hook():
    result = run(
        [sys.executable, "-c", "import sys; print([m for m in sys.modules if 'jax' in m])"]
    )
    assert result.out == "['_jaxmpi_hook']\n"


def test_the_hook_survives_pips_build_isolation(tmp_path):
    (tmp_path / "jax.py").write_text("print('found')")
    code = f"import sys; sys.path[:] = [{str(tmp_path)!r}]; import jax"
    assert run([sys.executable, "-c", code]).out == "found\n"


def test_another_package_named_jax(tmp_path):
    (tmp_path / "jax.py").write_text("print('found')")
    result = run([sys.executable, "-c", "import jax"], cwd=tmp_path)
    assert (result.status, result.out, result.err) == (0, "found\n", "")


@pytest.mark.per_jax
def test_jax_outside_a_launcher_is_as_before():
    program = ["no_harm/no_launcher.py"]
    (report,) = run(python(program), {"MPITRAMPOLINE_LIB": "/missing"}).succeeded(1, None)
    assert (report["library"], report["launcher"], report["attached"]) == (None, None, False)
    assert report["changed"] == WRAPPED


@pytest.mark.per_jax
def test_independent_tasks_do_not_end_each_other():
    """Open MPI's mpiexec ends them all by itself."""
    result = job(["no_harm/independent_tasks.py"], 3)
    assert [report["changed"] for report in result.reports] == [[*WRAPPED, "jax.make_mesh"]]
    result.failed("diverged")
    # The traceback has the program's path, which may have any word in it.
    assert "jaxmpi" not in result.err.replace(str(jobs.PROGRAMS), "")


@pytest.mark.parametrize("start", ["initialize", jobs.slow("nothing")])
def test_pytest_under_mpiexec_may_end_with_an_expected_failure(tmp_path, start):
    shutil.copy(jobs.PROGRAMS / "no_harm" / "expected_failure.py", tmp_path / "test_it.py")
    command = [
        *jobs.mpi().launch(2),
        Path(sys.executable).with_name("pytest"),
        "-p",
        "no:cacheprovider",
    ]
    result = run(command, {"START": start}, cwd=tmp_path)
    assert (result.status, result.out.count("1 xfailed"), result.err) == (0, 2, "")


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ("os.environ['JAXMPI_DISABLE'] = 'perhaps'", "JAXMPI_DISABLE='perhaps'"),
        jobs.slow("sys.modules['jaxmpi._native'] = None", "jaxmpi could not load"),
    ],
)
def test_a_fault_of_ours_waits_for_initialize(fault, phrase):
    code = f"import os, sys; {fault}; import jax; print(jax.numpy.arange(4).sum(), flush=True); "
    code += "jax.distributed.initialize()"
    result = run([*jobs.mpi().launch(1), sys.executable, "-c", code])
    assert result.out.startswith("6\n")
    result.failed(phrase)


def test_a_newer_jax_that_lacks_a_name_runs_all_but_mpi_jobs(tmp_path):
    """The installed JAX, with a function renamed as a later release might."""
    import jax

    subprocess.run(["cp", "-rp", jax.__path__[0], tmp_path], check=True)
    bridge = tmp_path / "jax" / "_src" / "xla_bridge.py"
    bridge.write_text(bridge.read_text().replace("_options_from_jax_configs", "_new_name"))
    code = "print(jax.numpy.arange(4).sum(), flush=True); jax.distributed.initialize()"
    result = job(code, 1, {"PYTHONPATH": f"{tmp_path}:{jobs.PROGRAMS}"})
    assert result.out.startswith("6\n")
    result.failed("lacks jax._src.xla_bridge._options_from_jax_configs", "Upgrade jaxmpi")


@pytest.mark.matrix
@pytest.mark.parametrize("version", ["0.4.38", "0.6.1"])
def test_an_older_jax_runs_as_it_did_and_learns_why_not_over_mpi(tmp_path, version):
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path]
    subprocess.run([*install, f"jax=={version}", f"jaxlib=={version}"], check=True)
    env = {"PYTHONPATH": f"{tmp_path}:{jobs.PROGRAMS}"}
    why = f"jax {version} is older than 0.6.2"

    result = job("assert jax.numpy.arange(4).sum() == 6", env=env)
    assert (result.status, result.err) == (0, ""), result

    result = job(SUM, env=env)
    result.failed(why, "Upgrade jax.")
    assert "Upgrade jaxmpi" not in result.err

    jobs.jaxmpi("doctor", env=env).failed(why, "would NOT run")

    address = f"127.0.0.1:{jobs.free_port()}"
    code = f"jax.distributed.initialize({address!r}, 2, RANK, coordinator_bind_address={address!r})"
    result = job(f"{code}; assert jax.device_count() == 2", env=env)
    assert (result.status, result.err.count(why)) == (0, 1), result


def wrapped(under, closes):
    wrapper = python(["no_harm/wrapper.py", "yes" * closes])
    return run([*jobs.mpi(under).launch(2), *wrapper, *python(SUM)], timeout=30)


def test_a_wrapper_that_closes_mpichs_connection_learns_what_to_do():
    wrapped("mpich5", closes=True).failed("closed its connection to mpiexec", "close_fds=False")
    wrapped("mpich5", closes=False).succeeded(2)


@pytest.mark.matrix
def test_a_wrapper_under_open_mpi():
    wrapped("openmpi5", closes=True).succeeded(2)


@pytest.mark.slow
def test_a_pool_that_sends_its_tasks_elsewhere_gets_them_as_they_are():
    """As Python 3.14's InterpreterPoolExecutor does, which inherits `submit`."""
    assert job(["no_harm/pickling_pool.py"], 1).succeeded(1)[0]["result"] == 3
