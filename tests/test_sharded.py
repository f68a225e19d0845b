"""Plain jax.numpy on sharded arrays, and what is said about arrays that stay whole."""

import json
import re

import pytest

import jobs
from jaxmpi._jax.private import releases
from jobs import job, python, slow

needs_rewrites = jobs.needs(releases.REWRITES)
# Unoptimised machine code halves the time to compile, and changes neither plans nor values.
QUICK = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
SIX_DEVICES = QUICK | {"JAX_NUM_CPU_DEVICES": 3}
EIGHT_DEVICES = {"JAX_NUM_CPU_DEVICES": 4}
ALL_ARE_LARGE = {"JAXMPI_TUNE": "whole_array_bytes=64K"}
# Each family of programs/sharded_families.py, with a small case in which an operation is replaced.
FAMILIES = {"fft": 0, "scan": 2, "sort": 0, "top_k": 0, "gather": 0, "scatter": 0, "pairs": 2}
FAMILIES |= {"tall": 0, "product": 22, "triangular": 2, "read_window": 2, "write_window": 2}
FAMILIES |= {"reshape": 8, "transition": 2, "loop_over_rows": 8, "tridiagonal": 0}
SORT = ["sharded/sort.py"]
LOOKUP = ["sharded/look_up.py"]


@needs_rewrites
@pytest.mark.per_jax
@pytest.mark.parametrize("more", [(), slow(range(10, 18))], ids=["first", "more"])
def test_random_operations_agree_with_one_device(more):
    cases = [f"{name}:{each}" for name, first in FAMILIES.items() for each in more or [first]]
    for report in job(["sharded_random.py", *cases], 2, SIX_DEVICES, timeout=600).succeeded(2):
        assert {case.partition(":")[0] for case in report["replaced"]} == FAMILIES.keys()


@needs_rewrites
@pytest.mark.slow
@pytest.mark.per_jax
def test_a_spectrum_stays_transposed_where_that_saves_all_to_alls():
    for report in job(["spectra.py"], 2, SIX_DEVICES, timeout=300).succeeded(2):
        assert report["excess"] == {}


@needs_rewrites
@pytest.mark.slow
@pytest.mark.per_jax
@pytest.mark.parametrize("x64", [pytest.param(0, marks=pytest.mark.exhaustive), 1])
def test_independent_loops_do_not_wait_for_each_other(x64):
    env = QUICK | {"JAX_NUM_CPU_DEVICES": 2, "JAX_ENABLE_X64": x64}
    for report in job(["independent_loops.py"], 2, env).succeeded(2):
        assert report["wrong"] == {}


@needs_rewrites
@pytest.mark.slow
@pytest.mark.per_jax
def test_stencils_keep_their_values_and_send_only_halos():
    env = SIX_DEVICES | {"JAXMPI_TUNE": "sharded_bytes=1"}
    for report in job(["stencils.py", 0, 24], 2, env, timeout=300).succeeded(2):
        assert report["rewritten"] >= 12
        assert 0 < report["halos"] <= 2
        assert 0 < report["halos_through_zeros"] <= 4
        assert report["rows_for_look_up"] < 400
        assert report["returned_as_in_stock_jax"]


@needs_rewrites
@pytest.mark.slow
@pytest.mark.per_jax
def test_a_pad_shifts_a_replicated_array():
    job(["sharded/shifting_pad.py"]).succeeded(2)


@needs_rewrites
@pytest.mark.slow
def test_random_operations_between_nodes(cluster):
    cases = [f"{name}:2" for name in list(FAMILIES)[8:15]]
    result = cluster.run(python(["sharded_random.py", *cases]), [0, 1], SIX_DEVICES)
    assert all(r["replaced"] and r["traffic"]["mpi"]["bytes"] for r in result.succeeded(2))


@needs_rewrites
@pytest.mark.parametrize(
    "cases",
    [["pencils", "cumsum", "equal_keys", "top_k", "take_one", "pairs"], slow([])],
    ids=["some", "all"],
)
def test_no_device_holds_a_whole_array(cases):
    env = QUICK | ALL_ARE_LARGE | {"JAX_NUM_CPU_DEVICES": 8}
    (report,) = job(["sharded_memory.py", *cases], 1, env, timeout=300).succeeded(1)
    # These also name a shard with its halo or its padding.
    limits = dict.fromkeys(["batches", "frames", "frames_gradient"], 0.25)
    limits["tables"] = 0.18  # This one is of XLA's whole plan.
    assert {name: e for name, e in report["shares"].items() if e > limits.get(name, 0.15)} == {}


@needs_rewrites
@pytest.mark.slow
@pytest.mark.per_jax
def test_they_do_no_harm():
    job(["sharded_limits.py"], 2, QUICK).succeeded(2)


@needs_rewrites
@pytest.mark.slow
def test_time_is_spent_only_on_a_large_array():
    def decision(knob):
        result = job(LOOKUP, env={"JAXMPI_VERBOSE": 1, "JAXMPI_TUNE": knob, **EIGHT_DEVICES})
        result.succeeded(2)
        (line,) = set(re.findall(r"gather of float32\[262144\], int32\[262144,1\] .*", result.err))
        assert re.search(r"Our plan, .* holds .* moves .* messages, works .*XLA's holds", line)
        return line

    assert "is left to XLA, as our plan would be slower" in decision("whole_array_bytes=1M")
    assert "runs on the shards, as XLA would make a large" in decision("whole_array_bytes=999K")


@needs_rewrites
@pytest.mark.per_jax
def test_ranks_that_agree_share_the_work():
    job(["sharded_disagreement.py", "same", "table", "loop", "shard_map"], 2, QUICK).succeeded(2)


@needs_rewrites
@pytest.mark.parametrize(
    ("way", "cause"),
    [
        ("argument", "the argument `factor` (int32[]) in `total` differs between ranks"),
        slow("constant", "a constant or a step differs"),
        slow("table", "a constant or a step differs"),
        slow("loop", "the argument `start`"),
        slow("branch", "the argument `choice`"),
        slow("choice", "a constant or a step differs"),
        slow("returned", "the argument `other`"),
        slow("shard_map", "the result of a callback, a foreign function or a shard_map"),
    ],
)
def test_values_of_ranks_never_mix(way, cause):
    job(["sharded_disagreement.py", way], 2, QUICK).failed(cause, "their values would mix")


@needs_rewrites
@pytest.mark.slow
def test_a_rule_that_fails_leaves_the_program_to_xla():
    result = job(["sharded_disagreement.py", "same", "failure"], 2, QUICK)
    assert (result.status, len(result.reports)) == (0, 2), result
    assert re.search("`_+lambda_*` is compiled XLA's way.*KeyError: 'a bug in a rule'", result.err)


@needs_rewrites
@pytest.mark.slow
def test_a_rule_that_fails_on_one_rank_is_the_cause_of_the_refusal():
    result = job(["sharded_disagreement.py", "failure"], 2, QUICK)
    result.failed("rank 1 failed to move its operations to the shards", "a bug in a rule")


@needs_rewrites
@pytest.mark.slow
@pytest.mark.per_jax
def test_they_work_with_the_rest_of_jax():
    result = job(["sharded_in_use.py"], 2, EIGHT_DEVICES)
    assert all(report["calls"] for report in result.succeeded(2))
    assert not re.search("Warning|jaxmpi:|rematerialization", result.err)


@pytest.mark.per_jax
def test_the_cache_hits_and_older_releases_are_left_alone(tmp_path):
    env = jobs.caching_in(tmp_path)
    job(SORT, env=env).succeeded(2)
    entries = set(tmp_path.iterdir())
    for report in job(SORT, env=env).succeeded(2):
        assert report["is_replaced"] == jobs.has(releases.REWRITES)
        assert report["hits"] == 1
    assert set(tmp_path.iterdir()) == entries


@pytest.mark.slow
def test_a_knob_turns_them_off():
    reports = job(SORT, env={"JAXMPI_TUNE": "sharded_operations=off"}).succeeded(2)
    assert not any(report["is_replaced"] for report in reports)


@needs_rewrites
@pytest.mark.slow
def test_bench_times_arrays(tmp_path):
    names = "spectral_step", "jacobi", "shallow_water", "ensemble", "take"
    options = [*names, "--rounds", 1, "--peers", "by_hand", "--json", tmp_path / "out.json"]
    result = jobs.jaxmpi("bench", "--arrays", *options, timeout=300)
    assert result.status == 0, result
    rows = json.loads((tmp_path / "out.json").read_text())["arrays"]
    assert tuple(row["operation"] for row in rows) == names
    for row in rows:
        assert list(row["seconds"]) == ["jaxmpi", "alone"] + ["by_hand"] * (
            row["operation"] not in ("shallow_water", "take")
        )
        assert f"\n{row['operation']} " in result.out


@pytest.mark.slow
@pytest.mark.per_jax
def test_a_boundary_row_leaves_its_neighbours_alone():
    job(["sharded/boundary_rows.py"]).succeeded(2)
