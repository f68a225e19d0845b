"""JAX jobs that are a part of the launcher's ranks."""

import json
import os
import sys

import pytest

import jaxmpi
import jobs
from jobs import job, python, slow


def two_jobs():
    """Of the even ranks and of the odd ones."""
    ports = [jobs.free_port() for _ in "12"]
    return f"jax.distributed.initialize(f'127.0.0.1:{{{ports}[RANK % 2]}}', 2, RANK // 2)\n"


def test_two_jobs_share_the_cores_and_keep_their_profiles_apart(under, tmp_path):
    code = two_jobs() + "check_sum(5 + RANK % 2); report(threads=os.environ['OMP_NUM_THREADS'])"
    options = ["--bind-to", "none"]
    result = job(code, 4, {"JAXMPI_PROFILE": tmp_path}, under=under, options=options)
    for rank, report in enumerate(result.succeeded(4)):
        assert (report["rank"], report["size"], report["traffic"]["mpi"]["calls"]) == (rank, 4, 0)
        assert report["traffic"]["shared_memory"]["calls"] == 1
        assert int(report["threads"]) == max(1, len(os.sched_getaffinity(0)) // 4)
    for first in range(2):
        profile = json.loads((tmp_path / f"job-of-rank-{first}" / "profile.json").read_text())
        assert [row["rank"] for row in profile["ranks"]] == [first, first + 2]


@pytest.mark.slow
@pytest.mark.parametrize(("way", "under"), [("address", "mpich5"), ("comm", "openmpi5")])
def test_unequal_jobs_on_two_nodes_beside_mpi4py(cluster, way, under, tmp_path):
    addresses = [f"{cluster.hosts[1]}:{port}" for port in (23411, 23412)] * (way == "address")
    command = python(["several_jobs.py", tmp_path, *addresses])
    env = {"MPI4PY_LIBMPI": jobs.mpi(under).library}
    reports = cluster.run(command, [0, 0, 0, 1, 1, 1], env, under).succeeded(6)
    between_nodes = [report["traffic"]["mpi"]["calls"] > 0 for report in reports]
    assert [between_nodes[rank] for rank in (0, 1, 2, 3, 5)] == [True, True, False, True, True]


@pytest.mark.per_jax
@pytest.mark.jax_hosts(3, initialize=False)
def test_a_communicator_becomes_a_job():
    import numpy as np
    from jax.experimental import multihost_utils
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    with pytest.raises(jaxmpi.Error, match=r"not MPI\.COMM_NULL"):
        jaxmpi.initialize(MPI.COMM_NULL)
    with pytest.raises(jaxmpi.Error, match="Leave process_id out"):
        jaxmpi.initialize(MPI.COMM_WORLD, process_id=0)
    jaxmpi.initialize(MPI.COMM_WORLD.Split(rank % 2, -rank), initialization_timeout=60)
    gathered = multihost_utils.process_allgather(np.int32(rank))
    assert gathered.tolist() == [[2, 0], [1]][rank % 2]
    assert jaxmpi.info()["backend"] == "mpi"


def test_only_a_communicator_will_do():
    with pytest.raises(jaxmpi.Error, match="intracommunicator of mpi4py, not str"):
        jaxmpi.initialize("localhost:1234")


@pytest.mark.slow
def test_a_communicator_needs_no_launcher():
    code = "import jaxmpi; from mpi4py import MPI; jaxmpi.initialize(MPI.COMM_WORLD)\n"
    jobs.run(python(code + "check_sum(); report()")).succeeded(1)


@pytest.mark.slow
def test_a_failure_ends_every_job_with_its_cause(under):
    code = two_jobs() + "check_sum(); assert RANK != 3, 'bad luck'; time.sleep(60)"
    job(code, 4, under=under, timeout=40).failed("rank 3 failed, ending the job", "bad luck")


@pytest.mark.parametrize(
    ("third", "seconds", "phrase"),
    [("time.sleep(60)", 1, "waited 1 s for MPI to start"), slow("pass", 60, "exited without")],
)
def test_a_rank_that_never_starts_mpi_is_not_awaited_for_ever(third, seconds, phrase):
    start = f"'127.0.0.1:{jobs.free_port()}', 2, RANK, initialization_timeout={seconds}"
    member = python(f"jax.distributed.initialize({start})")
    other = [sys.executable, "-c", f"import time; {third}"]
    result = jobs.run([*jobs.mpi().launch(2), *member, ":", "-n", 1, *other], timeout=30)
    result.failed(phrase, "JAX_CPU_COLLECTIVES_IMPLEMENTATION=gloo")


@pytest.mark.slow
def test_a_part_without_an_address_is_told_what_to_pass():
    result = job("jax.distributed.initialize(num_processes=2, process_id=RANK % 2)", 3, timeout=30)
    result.failed("needs a coordinator_address of its own")


@pytest.mark.slow
def test_a_job_of_one_process_starts_mpi_if_that_is_chosen():
    place = f"'127.0.0.1:{jobs.free_port()}', 2, RANK"
    code = f"jax.distributed.initialize(*[None, 1, 0] if RANK == 2 else [{place}])\n"
    job(code + "check_sum(); report()", 3, {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "mpi"}).succeeded(
        3
    )


@pytest.mark.slow
def test_a_late_member_is_awaited_after_another_rank_has_ended():
    program = ["partial_jobs/late_member.py"]
    reports = job(program, 3, {"JAX_COORDINATOR_PORT": "not read"}).succeeded(2)
    assert all("has been in a JAX job before" in report["error"] for report in reports)
