"""Which runs meet: scripts whose ranks differ get the right values, or an error that says where."""

import os
import re

import pytest

import scripts
from jobs import MPI_ONLY, job, slow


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


@pytest.mark.parametrize("first", map(slow, seeds("TEST_HARMLESS_SEEDS", "0:5")[::5]))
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
    ("seed", "mistake"), map(case, seeds("TEST_MISTAKEN_SEEDS", f"0:{len(scripts.MISTAKES)}"))
)
def test_a_mistake_is_refused_with_its_lines(tmp_path, seed, mistake):
    turn = seed // len(scripts.MISTAKES)
    ranks = 2 + turn % 4 // 2 + (turn % 8 == 7)
    result = run(tmp_path, [scripts.mistaken(seed, ranks)], ranks, MPI_ONLY if (seed + turn // 2) % 2 else {})
    assert "mistake" in result.out, result
    result.failed("ranks disagree", *scripts.MISTAKES[mistake][1] * (turn == 0))
    assert re.search(r"job0\.py:\d+", result.err), result
