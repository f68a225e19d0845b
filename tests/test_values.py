"""Right values, under every MPI and on both paths."""

import math
import os

import pytest

import jobs
from jobs import job

MPI_ONLY = {"JAXMPI_SHARED_MEMORY": "0"}


@pytest.mark.parametrize("name", jobs.NAMES)
def test_each_mpi_is_found_beside_its_launcher(name):
    result = job(["values.py", 1, "collectives", "extremes"], env=MPI_ONLY, under=name)
    for report in result.succeeded(2):
        assert report["launcher"] == {"m": "hydra", "o": "openmpi", "i": "intel"}[name[0]]
        assert report["library"].removeprefix("/usr") == jobs.mpi(name).library.removeprefix("/usr")
        assert report["traffic"]["shared_memory"] == {"calls": 0, "bytes": 0}
        assert report["traffic"]["mpi"]["bytes"] > 0


def test_the_standard_abi():
    library = jobs.mpi().library.replace("libmpi.so.12", "libmpi_abi.so.1")
    result = job(["random_calls.py", 40], 3, {"JAXMPI_LIBRARY": library, **MPI_ONLY})
    assert all(report["mpi"]["calls"] for report in result.succeeded(3))


@pytest.mark.parametrize(("ranks", "devices"), [(3, 1), (2, 3)])
def test_one_node_uses_shared_memory_alone(under, ranks, devices):
    result = job(["values.py", devices], ranks, under=under)
    for rank, report in enumerate(result.succeeded(ranks)):
        assert (report["rank"], report["size"], report["attached"]) == (rank, ranks, True)
        assert report["traffic"]["shared_memory"]["calls"] > 0
        assert report["traffic"]["mpi"] == {"calls": 0, "bytes": 0}
    assert result.err == ""


def test_several_devices_without_shared_memory(under):
    for report in job(["values.py", 2], env=MPI_ONLY, under=under).succeeded(2):
        assert report["traffic"]["shared_memory"] == {"calls": 0, "bytes": 0}


@pytest.mark.parametrize(
    ("ranks", "env", "under"),
    [
        (3, {}, "mpich5"),
        (3, MPI_ONLY, "openmpi5"),
        (5, MPI_ONLY, "mpich5"),
        (5, {"MPIR_CVAR_NUM_CLIQUES": "2"}, "mpich5"),
        (5, {"MPIR_CVAR_NUM_CLIQUES": "3"}, "mpich5"),
    ],
    ids=str,
)
def test_random_calls_equal_numpy(ranks, env, under):
    first = job(["random_calls.py", 200], ranks, env, under=under).succeeded(ranks)[0]
    assert bool(first["mpi"]["calls"]) == bool(env)
    assert bool(first["shared_memory"]["calls"]) == (env != MPI_ONLY)


@pytest.mark.parametrize("ranks", [2, 4, 8, 16])
def test_a_ranks_bytes_on_a_node_do_not_grow_with_the_ranks(ranks):
    for report in job(["native_limits.py", "counters"], ranks, under="openmpi5").succeeded(ranks):
        # Given plus taken: 4 (1 - 1 / ranks) times the message.
        assert report["large"]["shared_memory"]["bytes"] == 4 * (8 << 20) * (ranks - 1) // ranks
        assert report["small"]["shared_memory"]["steps"] == 1


@pytest.mark.parametrize("nodes", [2, 4, 8, 16])
def test_steps_between_nodes_grow_as_their_logarithm(nodes):
    result = job(["native_limits.py", "counters"], nodes, MPI_ONLY, under="openmpi5")
    for report in result.succeeded(nodes):
        assert report["small"]["mpi"]["steps"] == math.log2(nodes)
        assert report["chunk"]["mpi"]["steps"] == 2 * math.log2(nodes)


def test_xlas_large_buffers_ask_for_huge_pages():
    if not os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
        pytest.skip("this kernel has no huge pages")
    result = job("""
        import re
        jax.distributed.initialize()
        array = jax.numpy.ones(40 << 20, "int8")
        middle = array.unsafe_buffer_pointer() + (20 << 20)
        maps = open("/proc/self/smaps").read()
        areas = re.findall(r"(?ms)^(\\w+)-(\\w+) .*?VmFlags:(.*?)$", maps)
        report(flags=next(f for a, b, f in areas if int(a, 16) <= middle < int(b, 16)).split())
    """)
    assert all("hg" in report["flags"] for report in result.succeeded(2))


def test_xlas_large_buffers_are_reused_from_run_to_run():
    result = job("""
        import resource
        jax.distributed.initialize()
        def faults():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(20):
                jax.numpy.ones(80 << 20, "int8").block_until_ready()
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        faults(); report(faults=faults())
    """)
    # Fresh blocks would take at least one fault for each of their 800 huge pages.
    assert all(report["faults"] < 400 for report in result.succeeded(2))
