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
WHOLE = """\
import jax, jax.numpy as jnp, numpy as np
from common import report, spread
jax.distributed.initialize()
x, table = spread(np.ones((512, 256), "f4")), np.random.default_rng(0).random((512, 64), "f4")
def solve(x):
    values = jnp.linalg.eigvals(x.T @ x)
    return jnp.linalg.qr(x)[1].sum() + values.sum() + jnp.sin(x[:, :64] * table).sum()
def order(x):
    return jnp.sort(x[:, :96].ravel())
jax.jit(solve)(x)
jnp.max(jax.jit(order)(x)).block_until_ready()
report()
"""
CHECKED = """
    import jax.numpy as jnp
    jax.distributed.initialize()
    def fail(*_):
        raise ValueError("the step is too small")
    @jax.jit
    def checked(u, weight=1.0):
        like, is_wrong = jax.ShapeDtypeStruct(u.shape, u.dtype), jnp.isnan(u).any()
        return lax.cond(is_wrong, lambda: jax.pure_callback(fail, like), lambda: u) * weight
    good, bad = (spread(np.full((1024, 256), each, "f4")) for each in (1, np.nan))
"""
RAISED = "rank 0 failed, ending the job: ValueError: the step is too small (raised by a callback in"
CAUSES = """\
import jax, jax.numpy as jnp, numpy as np
from common import lax, report, spread
jax.distributed.initialize()
def run(function, kib, *others):
    x = spread(np.ones((kib, 256), "f4"))
    jax.block_until_ready(jax.jit(function)(x, *others))
def show(x): jax.debug.callback(print, x)
run(lambda x: lax.cond(x.sum() < 0, show, lambda x: None, x), 1024)
run(lambda x: jnp.sin(jax.pure_callback(lambda: np.ones(x.shape, "f4"), x) * x.sum()).sum(), 512)
run(lambda x: jax.debug.callback(lambda _: None, x), 448)
run(lambda x, at: jnp.sin(x[at]).sum(), 2048, np.arange(384))
run(lambda x, at: x.at[at].add(x), 320, spread(np.arange(320)))
run(lambda x: x[1:] - x[:-1], 256)
run(lambda x: jnp.sin(x[:, :192].T @ x).sum(), 16)
run(lambda x: jnp.linalg.eigvals(x[:, :176]), 176)
report()
"""


def listed():
    """The manual's functions by family: those that are whole, and those only without ScaLAPACK."""
    table = PAGE.read_text().partition("\n| Family |")[2].partition("\n\n")[0]
    rows = [line.strip("|").split("|") for line in table.splitlines()[2:]]
    return [
        {(row[0].strip(), name) for row in rows for name in re.findall(r"`(.+?)`", row[column])}
        for column in (1, 2)
    ]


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
    (tmp_path / "job.py").write_text(WHOLE)
    env = {"JAXMPI_PROFILE": tmp_path, "JAXMPI_TUNE": "whole_array_bytes=100K"}
    result = job([tmp_path / "job.py"], env=env)
    result.succeeded(2)
    profile = json.loads((tmp_path / "profile.json").read_text())
    assert [(a["how"], a["bytes"] >> 10, a["line"]) for a in profile["whole_arrays"]] == [
        ("gathered", 512, "job.py:7"),
        ("summed", 256, "job.py:6"),
        ("returned", 192, ""),
        ("given", 192, ""),
        ("constant", 128, ""),
    ]
    assert all(100 << 20 < rank["peak_bytes"] < 2 << 30 for rank in profile["ranks"])
    assert re.search(r"peak memory\n.* \d+\.\d MiB\n", result.err)
    assert "192.0 KiB  float32[49152], returned by `order` (job.py:8, on" in result.err
    assert "If returned: Pass out_shardings" in result.err
    (notice,) = re.findall("every device holds all .*", result.err)
    assert "512.0 KiB of float32[512,256], gathered at job.py:7 in `solve`" in notice


@needs_rewrites
@pytest.mark.slow
@pytest.mark.per_jax
def test_the_true_causes_are_named(tmp_path):
    (tmp_path / "job.py").write_text(CAUSES)
    env = {"JAXMPI_PROFILE": tmp_path, "JAXMPI_TUNE": "whole_array_bytes=100K,sharded_bytes=1G"}
    result = job([tmp_path / "job.py"], env=env)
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
    assert "512.0 KiB of float32[512,256], made whole for a callback at job.py:9" in notice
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
    job(CHECKED + "    assert (np.asarray(checked(good)) == 1).all(); report()").succeeded(2)


@needs_rewrites
@pytest.mark.slow
def test_ranks_must_agree_on_what_follows_such_a_branch():
    result = job(CHECKED + "    checked(good, 1.0 + RANK).block_until_ready()")
    result.failed("the argument `weight`", "their values would mix")


@pytest.mark.per_jax
@pytest.mark.parametrize(
    ("devices", "script"),
    [
        slow(1, "print(checked(bad).sum())"),
        slow(2, "print(checked(bad).sum())"),
        slow(1, "with contextlib.suppress(Exception): checked(bad).block_until_ready()"),
        slow(2, "jax.jit(lambda u: (jax.debug.callback(fail), checked(u).sum()))(good)"),
    ],
    ids=["raised", "two devices", "caught", "debug"],
)
def test_a_callback_that_raises_ends_the_job_with_its_error(devices, script):
    code = f"{CHECKED}    import contextlib\n    {script}\n    print(good.sum())"
    result = job(code, env={"JAX_NUM_CPU_DEVICES": devices}, timeout=40)
    result.failed(RAISED)
    assert "out of step" not in result.err


@pytest.mark.slow
@pytest.mark.per_jax
def test_the_error_of_a_callback_that_nobody_waits_for_may_be_caught():
    script = """
    import contextlib
    with contextlib.suppress(Exception):
        jax.jit(lambda u: jax.debug.callback(fail, u.sum()) or u + 1)(good).block_until_ready()
    with contextlib.suppress(Exception):
        jax.effects_barrier()
    check(good.sum(), np.float32(good.size))
    report()
    """
    job(CHECKED + script).succeeded(2)
