"""Which runs meet: scripts whose ranks differ get the right values, or an error that says where."""

import os
import re

import pytest

import scripts
from jaxmpi._jax.private import releases
from jobs import MPI_ONLY, job, needs, slow


def seeds(variable, usual):
    return range(*map(int, os.environ.get(variable, usual).split(":")))


def run(folder, texts, ranks, env):
    paths = [folder / f"job{number}.py" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    result = job(["pieces.py", *paths], ranks, env, timeout=30 + 10 * len(texts))
    assert "WRONG" not in result.out, result
    assert "Traceback" not in result.err, result
    return result


@pytest.mark.per_jax
@pytest.mark.parametrize(("ranks", "env"), [(2, {}), slow(3, MPI_ONLY)])
def test_ranks_may_differ_harmlessly(tmp_path, ranks, env):
    pieces = enumerate(scripts.HARMLESS.values())
    texts = [scripts.write(seed, [piece], ranks) for seed, piece in pieces]
    run(tmp_path, texts, ranks, env).succeeded(ranks)


@pytest.mark.parametrize("first", [slow(each) for each in seeds("TEST_HARMLESS_SEEDS", "0:5")[::5]])
def test_random_harmless_scripts_are_not_refused(tmp_path, first):
    ranks = 2 + first // 5 % 3
    texts = [scripts.harmless(seed, ranks) for seed in range(first, first + 5)]
    run(tmp_path, texts, ranks, MPI_ONLY if first % 2 else {}).succeeded(ranks)


def case(seed):
    """The first turn through the mistakes has each alone, on two ranks."""
    name = list(scripts.MISTAKES)[seed % len(scripts.MISTAKES)]
    is_main = seed < len(scripts.MISTAKES) and name in ("another result", "another branch")
    return pytest.param(seed, name, marks=pytest.mark.per_jax if is_main else pytest.mark.slow)


@pytest.mark.parametrize(
    ("seed", "mistake"),
    [case(each) for each in seeds("TEST_MISTAKEN_SEEDS", f"0:{len(scripts.MISTAKES)}")],
)
def test_a_mistake_is_refused_with_its_lines(tmp_path, seed, mistake):
    turn = seed // len(scripts.MISTAKES)
    ranks = 2 + (turn % 4 == 3) + (turn % 8 == 7)
    result = run(
        tmp_path, [scripts.mistaken(seed, ranks)], ranks, MPI_ONLY if (seed + turn // 8) % 2 else {}
    )
    assert "mistake" in result.out, result
    result.failed("ranks disagree", *scripts.MISTAKES[mistake][1] * (turn == 0))
    assert re.search(r"job0\.py:\d+", result.err), result
    assert not re.search(r"(job0\.py:\d+) from \1\b", result.err), result


@pytest.mark.per_jax
@pytest.mark.parametrize(
    ("check", "value", "good_runs"), [("nan", -1, 0), slow("nan", -1, 2), slow("inf", 0, 1)]
)
def test_the_rank_that_has_a_nan_ends_the_job_with_jaxs_error(check, value, good_runs):
    result = job(["pairing/nan_on_one_rank.py", check, value, good_runs], timeout=30)
    result.failed()
    cause = f"rank 1 failed, ending the job: FloatingPointError: invalid value ({check}) .* `step`"
    assert re.search(cause.replace("(", r"\(").replace(")", r"\)"), result.err.partition("\n")[0])


@pytest.mark.slow
def test_jax_still_finds_the_operation_if_all_ranks_have_the_nan():
    program = ["pairing/nan_on_all_ranks.py"]
    job(program, timeout=30).failed("invalid value (nan) encountered in sqrt")


@pytest.mark.slow
def test_a_print_that_needs_a_collective_is_told_to_move_its_condition():
    program = ["pairing/print_with_collective.py"]
    job(program, timeout=30).failed("ranks disagree in `step`", "condition into the function of a")


@pytest.mark.slow
@pytest.mark.per_jax
def test_no_run_is_taken_for_another_however_many_there_have_been():
    """XLA's id for a run has 32 bits, and its thread may be long gone."""
    job(["pairing/many_runs.py"], env={"JAX_NUM_CPU_DEVICES": 2}, timeout=300).succeeded(2)


@pytest.mark.slow
@pytest.mark.per_jax
def test_each_rank_gives_its_own_constant_in_any_type():
    job(["pairing/own_constants.py"]).succeeded(2)


@pytest.mark.slow
@needs(releases.Releases("0.10.2", "0.10.2"))  # Later ones raise a callback's error at once.
@pytest.mark.parametrize("failing", [1, 2, 5])
def test_a_run_that_xla_drops_on_one_rank_is_not_taken_for_the_next(failing):
    result = job(["pairing/dropped_run.py", failing], timeout=40)
    result.failed("ranks disagree")
    assert "Mismatched elements" not in result.err


REFUSED = [
    "functions_of_different_names",
    "different_global_shapes",
    "other_constants_on_other_lines",
    "each_picks_another_array",
    "arrays_built_in_different_orders",
    "different_numbers_of_updates",
]


@pytest.mark.per_jax
@pytest.mark.parametrize(("ranks", "env"), [(2, {}), slow(3, {"JAX_NUM_CPU_DEVICES": 2})])
def test_by_order_correct_scripts_that_look_like_mistakes_pass_without_hooks(ranks, env):
    program = ["in_order.py", *REFUSED, "many_runs_in_flight"]
    result = job(program, ranks, env | {"JAXMPI_TUNE": "pairing=order"})
    assert [report["hooks"] for report in result.succeeded(ranks)] == [0] * ranks
    assert result.err.count("can then get wrong values") == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [slow(name) for name in REFUSED])
def test_those_scripts_are_refused_by_default(name):
    job(["in_order.py", name]).failed("ranks disagree")
