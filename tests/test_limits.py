"""Long runs, huge messages, and machines that give little."""

import pytest

import jobs
from jobs import BOTH_PATHS, MPI_ONLY, job


@pytest.mark.slow
@BOTH_PATHS
def test_100_000_collectives_and_thousands_of_groups_take_little_memory(env):
    for report in job(["native_limits.py", "long_run", "many_groups"], env=env).succeeded(2):
        assert report["growth"] < 1 << 20
        assert report["bytes_a_group"] < 100_000


@pytest.mark.slow
@BOTH_PATHS
def test_messages_past_2_gib(env):
    job(["limits/huge_messages.py"], env=env, timeout=300).succeeded(2)


def with_dev_shm(size, under, env=None):
    mount = f'mount -t tmpfs -o size={size} none /dev/shm && exec "$@"'
    code = "jax.distributed.initialize(); check_sum(4_000_000); report()"
    command = ["unshare", "--mount", "sh", "-c", mount, "sh", *jobs.mpi(under).launch(2)]
    return jobs.run([*command, *jobs.python(code)], env)


@pytest.mark.matrix
def test_our_shared_memory_needs_no_dev_shm(namespaces):
    for report in with_dev_shm("4k", "openmpi5").succeeded(2):
        assert report["traffic"]["shared_memory"]["bytes"] > 0


@pytest.mark.slow
def test_mpich_gets_smaller_buffers_or_an_error_but_no_sigbus(namespaces):
    result = with_dev_shm("3m", "mpich5", MPI_ONLY)
    result.succeeded(2)
    assert result.err == "jaxmpi: /dev/shm has little room, so MPICH gets smaller buffers\n"
    with_dev_shm("4k", "mpich5").failed("/dev/shm is too full for MPICH", "--shm-size")


@pytest.mark.slow
def test_ranks_that_cannot_share_memory_use_mpi_and_say_so():
    result = job(["limits/no_shared_memory.py"])
    assert all(report["traffic"]["mpi"]["calls"] for report in result.succeeded(2))
    assert result.err.count("\n") == 1
    assert "ranks [1] cannot share memory" in result.err


def test_groups_that_are_no_longer_used_give_their_buffers_back():
    env = {"JAXMPI_TUNE": "direct_reads=off"}
    for report in job(["native_limits.py", "idle_groups"], env=env).succeeded(2):
        assert report["share_kept"] < 0.2
