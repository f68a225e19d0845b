"""Ranks that are not in step get the right value, or an error that says why."""

import os
import re
import sys

import pytest

import jobs
from jaxmpi._jax.private import releases
from jobs import BOTH_PATHS, MPI_ONLY, PROMISED_SECONDS, caching_in, job, slow

ONE_PATH_FIRST = pytest.mark.parametrize("env", [{}, slow(MPI_ONLY)], ids=["shm", "mpi"])
THREADS = [
    "threads_that_start_late",
    "threads",
    "threads_that_compile",
    "threads_on_one_rank",
    "threads_that_race",
    "threads_in_pmaps",
]
THREADS += ["threads_in_one_program", "threads_in_long_programs", "loaded_on_one_rank"]
VERSIONS = ["constants_differ", "rewritten_on_some_ranks", "no_collective_on_one_rank"]
VERSIONS += ["combined_on_some_ranks"]


def making(mistake):
    return ["diverging_ranks/mistakes.py", mistake]


def refused(result, *phrases):
    result.failed(*phrases)
    assert "Traceback" not in result.err, result  # As after a wrong value.
    start = max(map(float, re.findall(r"diverging at (\S+)", result.out)))
    assert result.ended - start < PROMISED_SECONDS


@pytest.mark.per_jax
@ONE_PATH_FIRST
def test_threads_and_versions_of_a_program_get_their_own_values(env):
    # Three nodes use the library's all-reduce.
    result = job(["matching.py", *THREADS, *VERSIONS], 3 if env else 2, env)
    result.succeeded(3 if env else 2)
    assert result.err == ""


@pytest.mark.slow
def test_threads_on_nodes_of_several_ranks():
    for report in job(["diverging_ranks/two_ranks_a_node.py", *THREADS, *VERSIONS], 4).succeeded(4):
        assert all(path["bytes"] for path in report["traffic"].values())


@pytest.mark.slow
@BOTH_PATHS
def test_a_thread_with_its_own_constants_and_many_runs(env):
    job(["matching.py", "constants_differ_in_a_thread", "many_runs"], env=env).succeeded(2)


@pytest.mark.slow
@pytest.mark.per_jax
def test_programs_that_one_rank_loads_from_the_cache(tmp_path):
    for _ in range(2):
        cases = ["threads_that_compile", "threads_in_long_programs", *VERSIONS]
        job(["matching.py", *cases], env=caching_in(tmp_path)).succeeded(2)
    assert list(tmp_path.iterdir())


@pytest.mark.per_jax
@ONE_PATH_FIRST
def test_logging_on_one_rank_is_refused_by_name(env):
    result = job(making("logging"), 3, env, timeout=40)
    refused(result, "out of step", "if jax.process_index() == 0")
    first = result.err.partition("\n")[0]
    assert re.search(r"rank 0 waits .* `log_error` \(.*:\d+, .* rank [12] waits .* `energy`", first)


# Each mistake of the program, with what its error says.
MISTAKES = {
    "length": ["permute of float32[4]", "permute of float32[8]", "pad uneven batches"],
    "type": ["of float32[512]", "of int32[512]"],
    "operator": ["all-reduce (sum) of float32[512]", "all-reduce (max) of float32[512]"],
    "kind": ["all-reduce of float32[512]", "all-to-all of float32[512]"],
    "pairs": ["the pairs {{0,1}}", "the pairs {{1,0}}"],
    "another array": ["called at", "float32[2,9]", "float32[2,512]"],
    "another sharding": ["out of step"],
    "beside an idle pool": ["`log_error`", "`energy`"],
    "another lambda": ["out of step"],
    "another pmap": ["out of step", "`squares`"],
    "another order": ["two versions of one function"],
    "a send that nobody takes": ["out of step"],
    "a failed run": ["Probably it has failed there"],
    "in a thread": ["`log_error`", "`energy`"],
}


BETWEEN_NODES = ["length", "type", "operator", "another order", "a send that nobody takes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "env"),
    [(each, {}) for each in MISTAKES] + [(each, MPI_ONLY) for each in BETWEEN_NODES],
)
def test_a_mistake_is_refused_in_the_users_terms(mistake, env):
    refused(job(making(mistake), env=env, timeout=40), "ranks disagree", *MISTAKES[mistake])


@pytest.mark.slow
@BOTH_PATHS
def test_ranks_of_several_devices_that_are_out_of_step(env):
    program = making("threads in another order")
    result = job(program, env={**env, "JAX_NUM_CPU_DEVICES": 2}, timeout=40)
    refused(result, "out of step", "threads too must start them in one order")


@pytest.mark.slow
def test_threads_share_one_program_on_ranks_of_several_devices():
    job(["matching.py", "threads_in_one_program"], env={"JAX_NUM_CPU_DEVICES": 2}).succeeded(2)


@pytest.mark.slow
@pytest.mark.per_jax
def test_a_print_that_reorders_collectives_gives_no_wrong_value():
    refused(job(["diverging_ranks/reordering_print.py"], timeout=40), "`halos`", "in another order")


@pytest.mark.slow
@BOTH_PATHS
def test_a_thread_that_may_yet_make_the_call_is_awaited_and_reported(env):
    result = job(["diverging_ranks/late_thread.py"], env=env)
    result.succeeded(2)
    assert re.search(r"has waited .* out of step: .*`energy`.*`log_error`", result.err)


@pytest.mark.per_jax
@pytest.mark.parametrize("then", ["end", slow("sum")])
@ONE_PATH_FIRST
def test_a_rank_that_runs_out_of_memory_says_so(env, then):
    program = ["diverging_ranks/out_of_memory.py", then]
    result = job(program, env=env | {"JAXMPI_TUNE": "whole_array_bytes=1G"}, timeout=40)
    refused(result)
    assert "rank 1 ran out of memory" in result.err.partition("\n")[0], result


@pytest.mark.slow
@pytest.mark.per_jax
@jobs.needs(releases.HEARTBEAT_TIMEOUT)
@pytest.mark.parametrize(("stopped", "env"), [(2, {}), (0, MPI_ONLY)])
def test_a_stopped_rank_is_blamed(stopped, env):
    result = job(["diverging_ranks/stopped_rank.py", stopped], 3, env, timeout=60)
    result.failed(
        f"rank {stopped} went silent", f"rank {stopped} is {'silent' if env else 'stopped'}"
    )
    assert "crashed with" not in result.err


@pytest.mark.parametrize(
    ("setting", "phrase"),
    [
        ("os.environ['JAXMPI_REWRITE'] = 'off'", "JAXMPI_REWRITE must be the same on every rank"),
        slow("import jaxmpi._version as v; v.SOURCE_DIGEST = 'abc123'", "jaxmpi's version must be"),
        slow("jax.__version__ += '.1'", "jax's version must be the same"),
        slow(
            "jax.config.update('jax_cpu_collectives_implementation', 'gloo')",
            "is mpi on rank 0 and gloo on rank 1",
        ),
    ],
)
def test_what_must_match_is_compared_at_the_start(setting, phrase):
    result = job(f"if RANK == 1: {setting}\njax.distributed.initialize(); print('started')")
    result.failed(phrase)
    assert "started" not in result.out


SEEDS = range(*map(int, os.environ.get("TEST_DIVERGING_SEEDS", "0:8").split(":")))


@pytest.mark.parametrize("seed", [seed if seed < 2 else slow(seed) for seed in SEEDS])
def test_a_rank_that_diverges_causes_no_wrong_value_and_no_hang(seed, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(jobs.PROGRAMS)])
    from diverging import plan

    ranks, mistake, *_ = plan(seed)
    result = job(["diverging.py", seed], ranks, MPI_ONLY if seed % 2 else {}, timeout=40)
    assert "WRONG" not in result.out, result
    assert "Traceback" not in result.err, result
    if mistake == "none" or result.status == 0:
        result.succeeded(ranks)
    else:
        assert re.search("ranks disagree|has finished its script", result.err), result
