"""What sites have: profilers, other builds of Open MPI and JAX, other users, jobs that resubmit."""

import os
import re

import pytest

import gpu_jobs
import jobs
import srun
from jaxmpi._bootstrap import launchers
from jaxmpi._bootstrap.gpus.share import share_alone
from jaxmpi._bootstrap.launchers.flux import Flux
from jaxmpi._bootstrap.launchers.hydra import Hydra
from jaxmpi._bootstrap.launchers.slurm import Slurm
from jaxmpi._bootstrap.mpi import vendors
from jaxmpi._jax.private import releases
from jobs import MPI_ONLY, SUM, compile_library, job, python, slow


@pytest.fixture(scope="module")
def profiler(tmp_path_factory):
    path = tmp_path_factory.mktemp("profiler") / "libprofiler.so"
    return {"LD_PRELOAD": compile_library(path, "-Wl,-z,lazy", jobs.PROGRAMS / "profiler.c")}


def counted(result, name):
    return sum(map(int, re.findall(rf"\b{name}=(\d+)", result.out)))


def test_a_preloaded_profiler_gets_our_calls(profiler, under):
    result = job(SUM, env=profiler | MPI_ONLY, under=under)
    result.succeeded(2)
    assert (counted(result, "Init_thread"), counted(result, "Isend") >= 2) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("places", [[0, 1, 2], [0, 0, 1, 2]], ids=str)
def test_each_collective_can_go_to_the_library(cluster, profiler, places):
    kinds = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
    env = profiler | {"JAXMPI_TUNE": ",".join(f"network_{kind}=library" for kind in kinds)}
    result = cluster.run(python(["values.py", 1, "collectives", "groups"]), places, env)
    result.succeeded(len(places))
    for name in ("Allreduce", "Allgatherv", "Reduce_scatter", "Alltoallv"):
        assert counted(result, name) > 0, name


@pytest.mark.slow
def test_a_sender_waits_for_a_receiver_that_is_late(cluster):
    assert cluster.run(python(["sites/late_receiver.py"]), [0, 1, 2]).succeeded(3)[1]["grown"] < 20


def open_mpi(folder, **components):
    """Its library and those components, each from its source."""
    library = compile_library(folder / "libmpi.so.40", source="int anything;")
    for name, source in components.items():
        compile_library(folder / "openmpi" / f"mca_{name}.so", source=source)
    return vendors.OpenMpi(library, "Open MPI v4.1.6", links_pmix=True)


@pytest.mark.parametrize(("component", "starts"), [("pmix_s2", Slurm), ("pmix_flux", Flux)])
def test_open_mpi_4_may_have_a_client_for_a_batch_systems_pmi(tmp_path, component, starts):
    vendor = open_mpi(tmp_path, **{component: "int anything;"})
    kinds = [kind for kind in (Slurm, Flux, Hydra) if vendor.starts_under(kind({"PMI_PORT": "1"}))]
    assert (kinds, vendor.starts_under(starts({}))) == ([starts], False)


UCX = "void ucp_lib_query(int* mask_and_mode) {{ mask_and_mode[2] = {}; }}"


@pytest.mark.parametrize(("mode", "level"), [(1, "serialized"), (2, "multiple")])
def test_open_mpi_is_asked_for_no_more_threads_than_its_ucx_has(tmp_path, mode, level):
    vendor = open_mpi(tmp_path, pml_ucx=UCX.format(mode))
    assert (vendor.thread_level(), len(vendor.traps())) == (level, 2 - mode)


@pytest.mark.slow
def test_a_job_runs_at_the_level_that_was_asked_for():
    program = ["sites/serialized_threads.py"]
    assert job(program, env=MPI_ONLY).succeeded(2)[0]["level"] == "SERIALIZED"


STEP = srun.variables(1, 2) | {"SLURM_SRUN_COMM_PORT": 1}
HYDRA = {"PMI_RANK": "1", "PMI_SIZE": "2", "PMI_PORT": "node:1", "MPI_LOCALRANKID": "1"}


@pytest.mark.parametrize(
    ("first", "then", "launcher", "is_child"),
    [
        (srun.variables(1, 2), {}, None, True),
        (srun.variables(1, 2), {"SLURM_JOB_ID": 8}, "slurm", False),
        (srun.variables(1, 2), {"SLURM_RESTART_COUNT": 1}, "slurm", False),
        (srun.variables(1, 2), {"SLURM_STEP_ID": 1}, "slurm", False),
        (STEP, {"SLURM_JOB_ID": 8, "SLURM_SRUN_COMM_PORT": 2}, "slurm", False),
        (STEP, {"SLURM_JOB_ID": 8}, None, False),
        (HYDRA, srun.variables(0, 2), "slurm", False),
        (HYDRA, {"SLURM_JOB_ID": 8}, None, False),
    ],
    ids=[
        "child",
        "submitted",
        "requeued",
        "other step",
        "srun",
        "script",
        "after mpiexec",
        "its script",
    ],
)
def test_a_job_that_a_rank_submits_is_no_child(monkeypatch, first, then, launcher, is_child):
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in first.items()})
    monkeypatch.setattr(launchers.ancestry, "ancestors", list)  # As where /proc hides them.
    monkeypatch.setattr(launchers, "_claimed", None)
    launchers.claim()
    os.environ.update({name: str(value) for name, value in then.items()})
    with monkeypatch.context() as other:
        other.setattr(os, "getpid", lambda: 0)
        found = getattr(launchers.detect(), "name", None), launchers.is_child_of_rank()
    assert found == (launcher, is_child)


@pytest.mark.parametrize(
    ("version", "is_included"),
    [
        ("0.11.2.dev20260901+ab", False),
        ("0.11.2rc1", False),
        ("0.11.2+mpi.1", True),
        ("0.12.0.dev1", True),
    ],
)
def test_a_nightly_comes_before_its_release(version, is_included):
    assert releases.Releases(first="0.11.2").include(version) == is_included


@pytest.mark.slow
@pytest.mark.per_jax
def test_a_nightly_runs_and_its_layouts_are_not_trusted():
    assert job(["sites/nightly.py"]).succeeded(2)[0]["why"] == "it is no release"


@pytest.mark.parametrize(
    ("count", "size", "shares"),
    [(4, 2, [[0, 1], [2, 3]]), (1, 2, [[0], [0]]), (2, 4, [[0], [1]] * 2), (4, None, [[0], [1]])],
)
def test_ranks_that_cannot_ask_each_other_take_different_gpus(count, size, shares):
    assert [share_alone(count, rank, size) for rank in range(len(shares))] == shares


ALONE = "arguments['num_processes'] = 1"
PART = ALONE + "; arguments['coordinator_address'] = f'127.0.0.1:{{{port} + RANK}}'; "
PART += "jax.config.update('jax_cpu_collectives_implementation', 'mpi')"
PALS = "del os.environ['MPI_LOCALRANKID']; "
PALS += "os.environ.update(PALS_RANKID=str(RANK), PALS_LOCAL_RANKID=str(RANK), PALS_APID='a'); "
PALS += "os.environ['PALS_LOCAL_SIZE'] = '2'; "


@pytest.mark.parametrize(
    ("statement", "want"),
    [
        (ALONE, [[0, 1], [2, 3]]),
        slow(f"{ALONE}; {gpu_jobs.CASES[1][0]}", [[0], [0]]),
        slow(f"{PART}; {gpu_jobs.CASES[1][0]}", [[0], [0]]),
        slow(PALS + PART, [[0, 1], [2, 3]]),
    ],
    ids=["alone", "alone and bound", "part and bound", "part under pals"],
)
def test_a_job_of_some_ranks_gets_its_share_of_the_gpus(tmp_path, statement, want):
    result = gpu_jobs.run(tmp_path, statement.format(port=jobs.free_port()))
    assert gpu_jobs.devices(result) == want


@pytest.mark.slow
@pytest.mark.parametrize(("name", "last"), [("ended", "join"), ("watcher", "exit")])
def test_another_user_cannot_upset_the_start_by_taking_names(name, last):
    if os.geteuid():
        jobs.missing("the right to become another user")
    result = job(["sites/taken_names.py", name, last], timeout=40)
    result.succeeded(2) if last == "join" else result.failed("exited without calling")


@pytest.mark.matrix
def test_conda_forges_jaxlib_gives_right_values_and_names_a_silent_rank():
    interpreter = os.environ.get("TEST_CONDA_PYTHON") or jobs.missing("conda-forge's jaxlib")
    checks = ["values.py", 2, "collectives", "extremes", "groups"]
    assert job(checks, interpreter=interpreter).succeeded(2)[0]["attached"]
    job(["sites/silent_rank.py"], interpreter=interpreter, timeout=40).failed("rank 1 went silent")


def test_the_workflows_name_no_runner_that_is_being_retired():
    texts = {path.stem: path.read_text() for path in jobs.ROOT.glob(".github/workflows/*")}
    assert [name for name, text in texts.items() if "ubuntu-22" in text] == []
    assert "ci/manylinux" in texts["wheels"]
    assert "default: ubuntu" not in texts["source-build"]
