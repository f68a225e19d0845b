"""What code for accelerators uses: pbroadcast, ragged_all_to_all, and device_put between ranks."""

import numpy as np
import pytest

import jobs
from jaxmpi._jax.private import releases
from jobs import MPI_ONLY, job, python, slow

TWO_DEVICES = {"JAX_NUM_CPU_DEVICES": 2}


@pytest.mark.per_jax
def test_random_cases_agree_with_numpy():
    job(["operations.py", 0, 6], 3, TWO_DEVICES).succeeded(3)


@pytest.mark.slow
def test_random_cases_between_nodes(cluster):
    result = cluster.run(python(["operations.py", 6, 14]), [0, 1, 0], TWO_DEVICES)
    assert all(report["traffic"]["mpi"]["bytes"] for report in result.succeeded(3))


@pytest.mark.slow
@pytest.mark.jax_hosts(3, devices=2)
def test_random_cases_under_the_marker(monkeypatch):
    monkeypatch.syspath_prepend(jobs.PROGRAMS)
    import operations

    import jaxmpi

    for case in (operations.broadcast, operations.ragged, operations.transfer):
        for seed in (14, 15):
            case(np.random.default_rng(seed), "float32")
    assert jaxmpi.info()["backend"] == "mpi"


@pytest.mark.per_jax
@pytest.mark.parametrize("env", [{}, slow(MPI_ONLY)], ids=["shm", "mpi"])
def test_they_work_with_the_rest_of_jax(env):
    result = job(["operations_in_use.py"], 2, TWO_DEVICES | env)
    result.succeeded(2)
    assert "Warning" not in result.err


@pytest.mark.parametrize(
    ("ranks", "entry", "value", "phrase"),
    [
        (2, (0, 2, 1), 2, "on rank 0, output_offsets[1] is 2 and send_sizes[1] is 1"),
        slow(2, (1, 3, 0), 0, "recv_sizes[0] is 0 here, but send_sizes[1] is 1 on rank 0"),
        slow(1, (0, 2, 0), 2, "1 rows go from row 0 of 2 to row 2 of 2"),
    ],
)
def test_a_piece_that_does_not_fit_is_an_error(ranks, entry, value, phrase):
    result = job(["accelerator_operations/bad_piece.py", *entry, value], ranks, timeout=30)
    result.failed(phrase)
    assert len(result.reports) < ranks


@pytest.mark.slow
def test_a_serialized_exchange_runs_over_mpi_and_nowhere_else(tmp_path):
    program = ["accelerator_operations/serialized_swap.py", tmp_path]
    job([*program, "save"]).succeeded(2)
    job([*program, "save"], env={"JAXMPI_REWRITE": 0}).succeeded(2)
    job(program, env=jobs.GLOO).failed("Load it in a job over MPI")


@pytest.mark.per_jax
@jobs.needs(releases.TRANSFERS)
@pytest.mark.parametrize(("ranks", "env"), [(3, {}), slow(2, MPI_ONLY), slow(5, {})])
def test_a_transfer_between_different_ends_is_jaxs_own_error(ranks, env):
    job(["accelerator_operations/different_ends.py"], ranks, env).succeeded(ranks)


@pytest.mark.slow
@pytest.mark.per_jax
@jobs.needs(releases.Releases(first="0.12.0"))
@pytest.mark.parametrize(("ranks", "source"), [(2, "2"), (2, "-1"), (2, "RANK"), (1, "1")])
def test_a_traced_source_that_is_out_of_range_is_an_error(ranks, source):
    result = job(["accelerator_operations/bad_source.py", source], ranks, timeout=30)
    result.failed("pbroadcast has a source that is out of range", f"from 0 to {ranks - 1}")
    assert not result.reports


@pytest.mark.slow
@jobs.needs(releases.TRANSFERS)
def test_resharding_between_processes_makes_no_whole_copy():
    program = ["accelerator_operations/resharding_memory.py"]
    grown = [report["grown"] for report in job(program, 4).succeeded(4)]
    # A shard is 128 MiB. On a busy machine, the rounds' buffers have added up to 53 MiB.
    assert max(grown[:2]) < 100, grown
    assert max(grown[2:]) < 128 + 100, grown
