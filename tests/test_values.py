"""Right values, under every MPI and on both paths."""

import math

import pytest

import jobs
from jobs import MPI_ONLY, job, slow


@pytest.mark.parametrize("name", jobs.each(*jobs.NAMES))
def test_each_mpi_is_found_beside_its_launcher(name):
    result = job(["values.py", 1, "collectives", "extremes"], env=MPI_ONLY, under=name)
    for report in result.succeeded(2):
        assert report["launcher"] == {"m": "hydra", "o": "openmpi", "i": "intel"}[name[0]]
        assert report["library"].removeprefix("/usr") == jobs.mpi(name).library.removeprefix("/usr")
        assert report["traffic"]["shared_memory"] == {"calls": 0, "bytes": 0}
        assert report["traffic"]["mpi"]["bytes"] > 0


@pytest.mark.slow
def test_the_standard_abi():
    library = jobs.mpi().library.replace("libmpi.so.12", "libmpi_abi.so.1")
    result = job(["random_calls.py", 40], 3, {"JAXMPI_LIBRARY": library, **MPI_ONLY})
    assert all(report["mpi"]["calls"] for report in result.succeeded(3))


@pytest.mark.per_jax
@pytest.mark.parametrize(("ranks", "devices"), [slow(3, 1), (2, 3)])
def test_one_node_uses_shared_memory_alone(under, ranks, devices):
    result = job(["values.py", devices], ranks, under=under)
    for rank, report in enumerate(result.succeeded(ranks)):
        assert (report["rank"], report["size"], report["attached"]) == (rank, ranks, True)
        assert report["traffic"]["shared_memory"]["calls"] > 0
        assert report["traffic"]["mpi"] == {"calls": 0, "bytes": 0}
    assert result.err == ""


@pytest.mark.slow
@pytest.mark.per_jax
def test_several_devices_without_shared_memory(under):
    for report in job(["values.py", 2], env=MPI_ONLY, under=under).succeeded(2):
        assert report["traffic"]["shared_memory"] == {"calls": 0, "bytes": 0}


@pytest.mark.parametrize(
    ("ranks", "env", "under"),
    [
        (3, {}, "mpich5"),
        pytest.param(3, MPI_ONLY, "openmpi5", marks=pytest.mark.matrix),
        slow(5, MPI_ONLY, "mpich5"),
        slow(5, {"MPIR_CVAR_NUM_CLIQUES": "2"}, "mpich5"),
        (5, {"MPIR_CVAR_NUM_CLIQUES": "3"}, "mpich5"),
    ],
    ids=str,
)
def test_random_calls_equal_numpy(ranks, env, under):
    first = job(["random_calls.py", 200], ranks, env, under=under).succeeded(ranks)[0]
    assert bool(first["mpi"]["calls"]) == bool(env)
    assert bool(first["shared_memory"]["calls"]) == (env != MPI_ONLY)


@pytest.mark.matrix
@pytest.mark.parametrize("ranks", [2, 4, 8, 16])
def test_a_ranks_bytes_on_a_node_do_not_grow_with_the_ranks(ranks):
    for report in job(["native_limits.py", "counters"], ranks, under="openmpi5").succeeded(ranks):
        # Given plus taken: 4 (1 - 1 / ranks) times the message.
        assert report["large"]["shared_memory"]["bytes"] == 4 * (8 << 20) * (ranks - 1) // ranks
        assert report["small"]["shared_memory"]["steps"] == 1


@pytest.mark.matrix
@pytest.mark.parametrize("nodes", [2, 4, 8, 16])
def test_steps_between_nodes_grow_as_their_logarithm_or_are_the_librarys(nodes):
    program = ["native_limits.py", "counters", "counters_of_the_whole_job"]
    env = MPI_ONLY | {"JAXMPI_TUNE": "library_all_reduce=on"}
    for report in job(program, nodes, env, under="openmpi5").succeeded(nodes):
        assert report["small"]["mpi"]["steps"] == math.log2(nodes)
        assert report["chunk"]["mpi"]["steps"] == 2 * math.log2(nodes)
        assert report["whole_job"]["small"]["mpi"]["steps"] == math.log2(nodes)
        # The leaders meet, and then the library takes unseen steps. Two nodes exchange directly.
        assert report["whole_job"]["medium"]["mpi"]["steps"] == math.log2(nodes)
        assert report["medium"]["mpi"]["steps"] == (2 * math.log2(nodes) if nodes > 2 else 1)
