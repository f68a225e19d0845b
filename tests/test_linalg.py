"""Factorisations by ScaLAPACK: finding it, its values, and failures around it."""

import glob
import json
import os
import re
import runpy
import subprocess
import sys

import pytest

import jobs
from jaxmpi._jax.private import releases
from jobs import job, slow

pytestmark = jobs.needs(releases.REWRITES)

CHOLESKY = """
    import jax.numpy as jnp
    jax.distributed.initialize()
    a = np.eye(1024, dtype="f4") * 4
    factor = jax.jit(jnp.linalg.cholesky).lower(spread(a)).compile()
"""
CHECKED = f"""{CHOLESKY}
    check(factor(spread(a)), a / 2)
    report(by_library="jaxmpi_scalapack" in factor.as_text())
"""


def scalapack(name):
    patterns = {
        "mkl": f"{sys.prefix}/lib/libmkl_scalapack_lp64.so*",
        "openmpi": "/usr/lib/*/libscalapack-openmpi.so*",
    }
    return min(glob.glob(patterns[name]), default=None) or jobs.missing(f"ScaLAPACK ({name})")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("under", "ranks", "library", "arguments"),
    [
        ("mpich5", 2, "mkl", ["all", 75, "float64"]),
        ("openmpi5", 4, "openmpi", ["some", 67, "complex64"]),
    ],
)
def test_values_are_as_good_as_lapacks(under, ranks, library, arguments):
    env = {"JAXMPI_TUNE": "sharded_bytes=1", "JAXMPI_SCALAPACK": scalapack(library)}
    for report in job(["matrices.py", *arguments], ranks, env, 300, under=under).succeeded(ranks):
        assert report["by_library"] >= report["programs"] - 2 > 0  # Two solves need none.


@pytest.mark.slow
def test_it_works_between_nodes(cluster):
    result = cluster.run(jobs.python(CHECKED), [0, 1], {"JAXMPI_SCALAPACK": scalapack("mkl")})
    assert all(r["by_library"] and r["traffic"]["mpi"]["bytes"] for r in result.succeeded(2))


@pytest.mark.slow
def test_one_is_found_and_shows_in_the_profile_and_the_cache_keeps_it(tmp_path):
    scalapack("mkl")
    env = jobs.caching_in(tmp_path / "cache") | {"JAXMPI_PROFILE": tmp_path}
    for _ in "12":
        assert all(report["by_library"] for report in job(CHECKED, env=env).succeeded(2))
    rows = json.loads((tmp_path / "profile.json").read_text())["collectives"]
    (row,) = (row for row in rows if row["kind"] == "ScaLAPACK")
    assert (row["program"], row["calls"], row["seconds"] > 0) == ("cholesky", 1, True)


@pytest.mark.parametrize(
    "env", [{"JAXMPI_SCALAPACK": " Off "}, slow({"JAX_NUM_CPU_DEVICES": 2})], ids=["none", "layout"]
)
def test_without_it_a_matrix_is_whole_and_rank_zero_says_so(env):
    code = CHECKED.replace("jnp.linalg.cholesky", "lambda a: jnp.linalg.cholesky(a).diagonal()")
    code = code.replace("a / 2", "np.float32(2)")
    result = job(code, env=env | {"JAXMPI_TUNE": "whole_array_bytes=1M"})
    assert not any(report["by_library"] for report in result.succeeded(2))
    assert re.search("made whole for LAPACK .* Install ScaLAPACK", result.err)


@pytest.mark.slow
def test_one_for_the_other_mpi_is_an_error_if_it_is_named():
    result = job(CHECKED, env={"JAXMPI_SCALAPACK": scalapack("openmpi")})
    result.failed("it is built for Open MPI, but the job runs on")


@pytest.mark.slow
def test_those_that_do_not_fit_are_passed_over(tmp_path):
    (tmp_path / "libscalapack.so").symlink_to(scalapack("openmpi"))
    names = [
        f"p{t}{name}_" for t in "sdcz" for name in ("potrf", "getrf", "trsm", "syevd", "heevd")
    ]
    source = "".join(f"void {n}() {{}}" for n in (*names, "Csys2blacs_handle", "Cblacs_gridinit"))
    source += "long numroc_(long* rows) { return *rows / 2; }"
    wide = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libscalapack.so.2"]
    subprocess.run(wide, input=source, text=True, check=True)
    code = f"""
        from jaxmpi._bootstrap.mpi.library import Library
        from jaxmpi._runtime import scalapack
        found = scalapack._candidates
        scalapack._candidates = lambda mpi: [c for c in found(mpi) if {str(tmp_path)!r} in c[0]]
        scalapack.find(Library({jobs.mpi().library!r}, ""))
    """
    result = jobs.run(jobs.python(code), {"LD_LIBRARY_PATH": tmp_path})
    result.failed("is built for Open MPI", "has 64-bit integers", "jaxmpi[linalg]")


@pytest.mark.slow
def test_ranks_that_are_out_of_step_never_enter_it():
    code = f"""{CHOLESKY}
    jax.block_until_ready((jax.jit(jnp.linalg.inv) if RANK else factor)(spread(a)))
    """
    job(code, env={"JAXMPI_SCALAPACK": scalapack("mkl")}, timeout=60).failed("ranks disagree")


@pytest.mark.slow
def test_a_rank_that_dies_in_it_ends_the_job():
    code = """
        jax.distributed.initialize()
        large = spread(np.random.default_rng(0).random((6144, 6144), "f4"))
        eigh = jax.jit(jax.numpy.linalg.eigh).lower(large).compile()
        check_sum()
        if RANK:
            import threading
            threading.Timer(2, os.kill, (os.getpid(), signal.SIGKILL)).start()
        jax.block_until_ready(eigh(large))
        report()
    """
    result = job(code, env={"JAXMPI_SCALAPACK": scalapack("mkl")}, timeout=60)
    result.failed()
    assert not result.reports


@pytest.mark.slow
@pytest.mark.jax_hosts(2)
def test_the_example_finds_the_noise():
    main = runpy.run_path(os.path.join(jobs.ROOT, "examples", "gaussian_process.py"))["main"]
    assert main() == pytest.approx(0.3, abs=0.03)
