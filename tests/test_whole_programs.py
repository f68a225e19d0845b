"""What makes a whole step fast: thread pools, the cache, and the work around an all-reduce."""

import json
import operator
import os

import pytest

import jobs
from jaxmpi._jax.private import releases
from jaxmpi._tools.cli import bench
from jobs import MPI_ONLY, job, slow

SLICES = ["sliced_sums_move_less", "other_slices_get_the_whole_sum"]
EARLY = {"JAXMPI_TUNE": "overlap_bytes=64K"}


@pytest.mark.per_jax
@pytest.mark.parametrize(("devices", "env"), [(1, {}), slow(2, MPI_ONLY)])
def test_the_tricks_save_work_and_keep_values(devices, env):
    checks = ["gradients_are_not_transposed", "any_transposed_product_keeps_its_values"]
    checks += ["freed_programs_leave_nothing_behind", *SLICES * jobs.has(releases.REWRITES)]
    job(["whole_programs.py", devices, *checks], env=env).succeeded(2)


@pytest.mark.slow
def test_weights_sharded_in_any_way():
    def moved(scatters):
        env = {"JAXMPI_TUNE": f"scatter_sums={scatters}", **MPI_ONLY}
        result = job(["whole_programs.py", 2, "sharded_weights_on_a_grid"], 3, env)
        return result.succeeded(3)[0]["sharded_weights_on_a_grid"]

    # Every fourth has its rows split along the axis that is summed over.
    assert all(map(operator.lt, moved("on")[::4], moved("off")[::4]))


@pytest.mark.slow
@pytest.mark.per_jax
@jobs.needs(releases.REWRITES)
@pytest.mark.parametrize(("devices", "places"), [(1, [0, 1]), (2, [0, 0, 1])])
def test_gradients_travel_early_between_nodes(cluster, devices, places):
    checks = [
        "gradients_travel_early",
        "gradients_travel_early_in_a_scan",
        "one_rank_cannot_send_early",
        *SLICES,
    ]
    checks += ["gathered_weights_travel_ahead", "weights_travel_beside_lapack"]
    command = jobs.python(["whole_programs.py", devices, *checks])
    cluster.run(command, places, EARLY).succeeded(len(places))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("knob", "check", "assertion"),
    [
        ("fold_transposes", "gradients_are_not_transposed", '" transpose(" not in'),
        ("scatter_sums", "sliced_sums_move_less", "moved(own, given) =="),
        ("overlap", "gradients_travel_early", "_native.arrays_sent_early() =="),
    ],
)
def test_each_trick_can_be_turned_off(knob, check, assertion):
    env = {"JAXMPI_TUNE": f"overlap_bytes=64K,{knob}=off", **MPI_ONLY}
    job(["whole_programs.py", 1, check], env=env).failed(f"assert {assertion}")


@pytest.mark.parametrize(
    ("env", "own", "want"),
    [
        ({}, [], None),
        slow({"OPENBLAS_NUM_THREADS": "2"}, [], [2, 2]),
        slow({"OMP_NUM_THREADS": "2"}, [], [2, 2]),
        slow({}, [3], [1, 3]),
        slow({"JAXMPI_TUNE": "share_thread_pools=off"}, [], [2, 2]),
    ],
)
def test_blas_gets_its_share_of_the_cores_unless_the_user_has_chosen(env, own, want):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        jobs.missing("a second core")
    program = jobs.python(["whole_steps/blas_threads.py", *own])
    unset = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"])
    command = ["taskset", "-c", "{},{}".format(*cores), *jobs.mpi().launch(2), *program]
    for report in jobs.run(command, unset | env).succeeded(2):
        assert report["threads"] == (want or [1, 1])


CACHED = ["whole_steps/counts_compilations.py"]


@pytest.mark.per_jax
@pytest.mark.slow
def test_no_rank_compiles_what_an_earlier_job_has_cached(tmp_path):
    env = jobs.caching_in(tmp_path) | {"JAX_RAISE_PERSISTENT_CACHE_ERRORS": "1"}
    first, second = (job(CACHED, 3, env).succeeded(3) for _ in range(2))
    assert all(report["compiled"] > 0 for report in first)
    assert [report["compiled"] for report in second] == [0, 0, 0]
    assert all(path.name.startswith("jit_") for path in tmp_path.iterdir())
    assert all(path.name.endswith("-cache") for path in tmp_path.iterdir())


@pytest.mark.slow
def test_one_rank_of_a_node_claims_a_new_entry_of_the_cache(tmp_path):
    reports = job(["whole_steps/counts_claims.py"], 3, jobs.caching_in(tmp_path)).succeeded(3)
    assert sum(report["claims"] for report in reports) == len(list(tmp_path.glob("*tanh*"))) == 1


@pytest.mark.slow
def test_bench_times_whole_programs(tmp_path):
    files = ["--json", tmp_path / "out.json", "--plot", tmp_path / "out.png"]
    result = jobs.jaxmpi("bench", "--programs", "--rounds", "1", *files, timeout=300)
    assert result.status == 0, result
    rows = json.loads((tmp_path / "out.json").read_text())["programs"]
    assert tuple(row["operation"] for row in rows) == bench.PROGRAMS
    for row in rows:
        assert list(row["seconds"]) == ["jaxmpi", "gloo", "alone"]
        assert row["traffic"]["shared_memory"]["calls"] > 0
        assert f"\n{row['operation']} " in result.out


@pytest.mark.slow
@pytest.mark.per_jax
def test_what_process_zero_cached_under_its_own_keys_serves_all(tmp_path):
    env = jobs.caching_in(tmp_path)
    job(jobs.SUM, env=env | {"JAXMPI_TUNE": "share_cache=off"}).succeeded(2)
    entries = set(tmp_path.iterdir())
    job(jobs.SUM, env=env).succeeded(2)
    assert set(tmp_path.iterdir()) == entries != set()
