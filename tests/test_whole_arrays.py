"""Which arrays stay whole on every device, and what is said about them."""

import json
import re
from pathlib import Path

import pytest

import jobs
from jaxmpi._jax.private import releases
from jobs import job, slow

needs_rewrites = jobs.needs(releases.REWRITES)
PAGE = Path(__file__).parents[1] / "docs" / "whole-arrays.md"
QUICK = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
ALL_ARE_LARGE = {"JAXMPI_TUNE": "whole_array_bytes=256K"}
WHOLE = "whole_arrays/each_kind.py"
CHECKED = "whole_arrays/failing_branch.py"
RAISED = "rank 0 failed, ending the job: ValueError: the step is too small (raised by a callback in"
CAUSES = "whole_arrays/each_cause.py"


def listed():
    """The manual's functions by family: those that are whole, and those only without ScaLAPACK."""
    table = PAGE.read_text().partition("\n| Family |")[2].partition("\n\n")[0]
    rows = [line.strip("|").split("|") for line in table.splitlines()[2:]]
    return [
        {(row[0].strip(), name) for row in rows for name in re.findall(r"`(.+?)`", row[column])}
        for column in (1, 2)
    ]


def place(program, text):
    return f"{Path(program).name}:{jobs.line_of(program, text)}"


def census(*words, env=None):
    result = job(["census.py", *words], 1, env, timeout=600)
    assert result.status == 0, result
    assert "is compiled XLA's way" not in result.err
    found = json.loads(result.out)
    return found["functions"], {(f, name) for f, names in found["whole"].items() for name in names}


@jobs.needs(releases.Releases("0.10.2", "0.10.2"))  # The manual's list is for this release.
@pytest.mark.slow
def test_the_manual_lists_the_functions_that_are_whole():
    always, without_scalapack = listed()
    functions, whole = census()
    assert functions >= 200
    assert whole == always | without_scalapack
    _, whole = census("--scalapack", "factorisations", *(name for _, name in without_scalapack))
    assert whole == {each for each in always if each[0] == "factorisations"}


@needs_rewrites
@pytest.mark.slow
def test_the_census_sees_what_stock_jax_makes_whole():
    names, off = ("jnp.sin", "jnp.cumsum", "jnp.sum"), {"JAXMPI_TUNE": "sharded_operations=off"}
    assert census(*names, env=off) == (3, {("cumulative", "jnp.cumsum")})


def test_the_profile_lists_whole_arrays_and_rank_zero_names_the_first(tmp_path):
    gathered, summed, order = (place(WHOLE, text) for text in ("qr(x)", "x.T @ x", "def order"))
    env = {"JAXMPI_PROFILE": tmp_path, "JAXMPI_TUNE": "whole_array_bytes=100K"}
    result = job([WHOLE], env=env)
    result.succeeded(2)
    profile = json.loads((tmp_path / "profile.json").read_text())
    assert [(a["how"], a["bytes"] >> 10, a["line"]) for a in profile["whole_arrays"]] == [
        ("gathered", 512, gathered),
        ("summed", 256, summed),
        ("returned", 192, ""),
        ("given", 192, ""),
        ("constant", 128, ""),
    ]
    assert all(100 << 20 < rank["peak_bytes"] < 2 << 30 for rank in profile["ranks"])
    assert re.search(r"peak memory\n.* \d+\.\d MiB\n", result.err)
    assert f"192.0 KiB  float32[49152], returned by `order` ({order}, on" in result.err
    assert "If returned: Pass out_shardings" in result.err
    (notice,) = re.findall("every device holds all .*", result.err)
    assert f"512.0 KiB of float32[512,256], gathered at {gathered} in `solve`" in notice


@needs_rewrites
@pytest.mark.slow
@pytest.mark.per_jax
def test_the_true_causes_are_named(tmp_path):
    env = {"JAXMPI_PROFILE": tmp_path, "JAXMPI_TUNE": "whole_array_bytes=100K,sharded_bytes=1G"}
    result = job([CAUSES], env=env)
    result.succeeded(2)
    found = json.loads((tmp_path / "profile.json").read_text())["whole_arrays"]
    assert [(each["how"], each["bytes"] >> 10) for each in found] == [
        ("callback", 512),
        ("callback", 448),
        ("looked up", 384),
        ("gathered", 320),
        ("uneven", 255),
        ("summed", 192),
        ("serial", 121),
        ("branch", 1024),
    ]
    (notice,) = re.findall("every device holds all .*", result.err)
    callback = place(CAUSES, "pure_callback")
    assert f"512.0 KiB of float32[512,256], made whole for a callback at {callback}" in notice
    assert "float32[255,256], which the devices do not divide, returned by" in result.err


@needs_rewrites
@pytest.mark.slow
@pytest.mark.per_jax
def test_a_callback_in_a_branch_leaves_the_other_one_sharded():
    env = QUICK | ALL_ARE_LARGE | {"JAX_NUM_CPU_DEVICES": 4}
    result = job(["callbacks_in_branches.py"], 2, env, timeout=300)
    assert [report["whole"] for report in result.succeeded(2)] == [[], []]
    assert "every device holds" not in result.err
    assert "from sharding {maximal" not in result.err


@needs_rewrites
@pytest.mark.slow
def test_a_small_result_of_such_a_branch_comes_back_as_in_stock_jax():
    job([CHECKED, "good"]).succeeded(2)


@needs_rewrites
@pytest.mark.slow
def test_ranks_must_agree_on_what_follows_such_a_branch():
    result = job([CHECKED, "weights differ"])
    result.failed("the argument `weight`", "their values would mix")


@pytest.mark.per_jax
@pytest.mark.parametrize(
    ("devices", "way"),
    [slow(1, "raised"), slow(2, "raised"), slow(1, "caught"), slow(2, "debug")],
    ids=["raised", "two devices", "caught", "debug"],
)
def test_a_callback_that_raises_ends_the_job_with_its_error(devices, way):
    result = job([CHECKED, way], env={"JAX_NUM_CPU_DEVICES": devices}, timeout=40)
    result.failed(RAISED)
    assert "out of step" not in result.err


@pytest.mark.slow
@pytest.mark.per_jax
def test_the_error_of_a_callback_that_nobody_waits_for_may_be_caught():
    job([CHECKED, "not awaited"]).succeeded(2)
