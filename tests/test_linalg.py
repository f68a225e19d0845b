"""Factorisations by ScaLAPACK: finding it, its values, and failures around it."""

import glob
import json
import os
import re
import runpy
import sys

import pytest

import jobs
from jaxmpi._jax.private import releases
from jaxmpi._runtime.scalapack.library import NEEDED
from jobs import job, slow

pytestmark = jobs.needs(releases.REWRITES)

TYPES = ("float32", "float64", "complex64", "complex128")
EXHAUSTIVE = [pytest.mark.slow, pytest.mark.exhaustive]
# The MPI that each library runs under.
UNDER = {"mkl": "mpich5", "reference": "openmpi5"}
# With these knobs a sharded matrix goes to ScaLAPACK whenever that saves memory.
ALL_ARE_LARGE = {"JAXMPI_TUNE": "whole_array_bytes=1,sharded_bytes=1"}
CHECKED = ["linalg/cholesky.py", "whole"]


def scalapack(name):
    patterns = {
        "mkl": f"{sys.prefix}/lib/libmkl_scalapack_lp64.so*",
        "reference": "/usr/lib/*/libscalapack-openmpi.so*",
    }
    return min(glob.glob(patterns[name]), default=None) or jobs.missing(f"ScaLAPACK ({name})")


def using(library):
    return ALL_ARE_LARGE | {"JAXMPI_SCALAPACK": scalapack(library)}


def check_matrices(library, ranks, checks, order, types, without_library=0):
    program = ["matrices.py", ",".join(checks), order, *types]
    result = job(program, ranks, using(library), 900, under=UNDER[library])
    for report in result.succeeded(ranks):
        assert report["by_library"] >= report["programs"] - without_library > 0


def name_of_types(value):
    return "all" if value is TYPES else value[0] if isinstance(value, list) else None


def find(env):
    """Looks for a ScaLAPACK on LD_LIBRARY_PATH alone, without a job."""
    return jobs.run(jobs.python(["linalg/find_on_library_path.py", jobs.mpi().library]), env)


def empty_scalapack(path, numroc):
    """It has all the names, but only `numroc_` does something. What that calls, it lacks."""
    source = "".join(f"void {name}() {{}}" for name in NEEDED if f"{name}(" not in numroc)
    jobs.compile_library(path, source=source + numroc)


def test_a_solve_reuses_the_factor_of_a_matrix_that_a_constraint_has_sharded():
    result = job(["linalg/normal_equations.py"], 2, {"JAXMPI_SCALAPACK": scalapack("mkl")})
    assert not any(report["has_lapack"] for report in result.succeeded(2))


@pytest.mark.slow
def test_values_are_as_good_as_lapacks():
    checks = [
        "residuals",
        "triangles",
        "reused_factors",
        "gradients",
        "normal_equations",
        "from_threads",
    ]
    check_matrices("mkl", 2, checks, 75, ["float64"], without_library=2)  # Two solves are small.


@pytest.mark.parametrize(
    ("library", "ranks", "types"),
    [
        # On this grid MKL's pcheevd_ would smash its stack.
        slow("mkl", 6, ["complex64"]),
        *(
            pytest.param(library, ranks, TYPES, marks=EXHAUSTIVE)
            for library in UNDER
            for ranks in (2, 3, 4, 6, 8, 9)
        ),
    ],
    ids=name_of_types,
)
def test_each_routine_gives_lapacks_values(library, ranks, types):
    check_matrices(library, ranks, ["routines"], 601, types)


@pytest.mark.parametrize(
    ("library", "ranks", "types"),
    [
        slow("reference", 4, ["complex64"]),
        *(pytest.param(library, 6, TYPES, marks=EXHAUSTIVE) for library in UNDER),
    ],
    ids=name_of_types,
)
def test_hard_matrices_give_the_values_of_one_device(library, ranks, types):
    checks = ["routines", "bad_numbers", "singular_matrices", "hard_spectra"]
    check_matrices(library, ranks, checks, 67, types)


@pytest.mark.parametrize(
    ("library", "ranks", "types"),
    [
        slow("mkl", 2, ["float32"]),
        *(
            pytest.param(library, ranks, TYPES, marks=EXHAUSTIVE)
            for library in UNDER
            for ranks in (3, 4, 6)
        ),
    ],
    ids=name_of_types,
)
def test_qr_svd_and_lstsq_take_any_shape(library, ranks, types):
    check_matrices(
        library, ranks, ["qr_of_any_shape", "svd_of_any_shape", "least_squares"], 131, types
    )


@pytest.mark.parametrize(
    ("library", "ranks", "types"),
    [
        slow("mkl", 2, ["complex128"]),
        *(pytest.param(library, 6, TYPES, marks=EXHAUSTIVE) for library in UNDER),
    ],
    ids=name_of_types,
)
def test_qr_and_svd_of_hard_matrices_are_as_good_as_lapacks(library, ranks, types):
    check_matrices(library, ranks, ["hard_qr_and_svd", "qr_of_bad_numbers"], 67, types)


@pytest.mark.per_jax
@pytest.mark.parametrize(
    ("checks", "devices", "types"),
    [
        slow("tree", 11, ["float64"]),
        slow("tridiagonal,tridiagonal_gradient", 3, ["float32"]),
        pytest.param("tree,tridiagonal,tridiagonal_gradient", 11, TYPES, marks=EXHAUSTIVE),
    ],
    ids=name_of_types,
)
def test_factorisations_without_a_library_give_lapacks_values(checks, devices, types):
    env = {"JAXMPI_TUNE": "sharded_bytes=1", "JAX_NUM_CPU_DEVICES": devices}
    job(["factors_on_shards.py", checks, *types], 2, env, 900).succeeded(2)


@pytest.mark.slow
def test_the_tall_qr_holds_no_more_on_many_devices():
    (report,) = job(["linalg/tall_qr.py"], 1, {"JAX_NUM_CPU_DEVICES": 128}).succeeded(1)
    assert report["shards"] < 4


@pytest.mark.slow
def test_a_solution_stays_sharded_though_nothing_after_it_says_so():
    (report,) = job(["linalg/summed_solution.py"], 1, {"JAX_NUM_CPU_DEVICES": 8}).succeeded(1)
    assert report["held"] < 1


@pytest.mark.slow
@pytest.mark.per_jax
def test_bad_numbers_go_to_the_lapack_of_this_jaxlib():
    check_matrices("reference", 2, ["bad_numbers", "qr_of_bad_numbers"], 67, ["float32"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_matrix_with_an_infinity_that_is_too_large_for_one_rank_gives_nans():
    program = ["linalg/large_infinity.py"]
    assert all(report["all_nan"] for report in job(program, env=using("mkl")).succeeded(2))


@pytest.mark.slow
def test_neither_a_workspace_query_nor_a_status_is_trusted(tmp_path):
    """This library asks for no workspace, and spoils its second result without saying so."""
    source = """
        #include <dlfcn.h>
        extern char ompi_mpi_comm_world;
        char* abi = &ompi_mpi_comm_world;
        typedef void* P;
        void pdsyevd_(P job, P uplo, P n, P a, P ia, P ja, P desca, double* values, P z, P iz, P jz,
                      P descz, double* work, int* lwork, int* iwork, P liwork, P info) {
          static int calls;
          void (*real)() = dlsym(RTLD_NEXT, "pdsyevd_");
          real(job, uplo, n, a, ia, ja, desca, values, z, iz, jz, descz, work, lwork, iwork, liwork,
               info, 1L, 1L);
          if (*lwork == -1) *work = *iwork = 1;
          else if (++calls == 2) values[3] += 1e-6;
        }
    """
    path = tmp_path / "libscalapack.so"
    jobs.compile_library(path, "-D_GNU_SOURCE", scalapack("reference"), source=source)
    program = ["linalg/spoilt_eigenvalues.py"]
    job(program, env=ALL_ARE_LARGE | {"JAXMPI_SCALAPACK": path}, under="openmpi5").succeeded(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "when"), [("mkl", "before"), ("mkl", "after"), ("reference", "before")]
)
def test_other_libraries_keep_their_blas_fftw_and_threads(library, when, tmp_path):
    source = """
        double _Complex zdotc_(int*, void*, int*, void*, int*);
        int square_of_3_plus_4i(void) {
          double x[] = {3, 4};
          int one = 1;
          return zdotc_(&one, x, &one, x, &one);
        }
    """
    user = jobs.compile_library(tmp_path / "user.so", "-l:libopenblas.so.0", source=source)
    (mkl,) = glob.glob(os.path.join(os.path.dirname(scalapack("mkl")), "libmkl_rt.so.*"))
    env = using(library) | {"OMP_NUM_THREADS": 2, "MKL_DYNAMIC": "false"}
    job(["other_libraries.py", when, user, mkl], env=env, under=UNDER[library]).succeeded(2)


@pytest.mark.slow
def test_it_works_between_nodes(cluster):
    """While another thread is in MPI, messages arrive before ScaLAPACK asks for them."""
    program = ["linalg/cholesky.py", "beside mpi4py"]
    result = cluster.run(jobs.python(program), [0, 1], using("mkl"), timeout=60)
    assert all(r["by_library"] and r["traffic"]["mpi"]["bytes"] for r in result.succeeded(2))


@pytest.mark.slow
def test_one_is_found_and_shows_in_the_profile_and_the_cache_keeps_it(tmp_path):
    scalapack("mkl")
    env = jobs.caching_in(tmp_path / "cache") | ALL_ARE_LARGE | {"JAXMPI_PROFILE": tmp_path}
    for _ in "12":
        assert all(report["by_library"] for report in job(CHECKED, env=env).succeeded(2))
    rows = json.loads((tmp_path / "profile.json").read_text())["collectives"]
    (row,) = (row for row in rows if row["kind"] == "ScaLAPACK")
    assert (row["program"], row["calls"], row["seconds"] > 0) == ("cholesky", 1, True)


@pytest.mark.parametrize(
    "env", [{"JAXMPI_SCALAPACK": " Off "}, slow({"JAX_NUM_CPU_DEVICES": 2})], ids=["none", "layout"]
)
def test_without_it_a_matrix_is_whole_and_rank_zero_says_so(env):
    program = ["linalg/cholesky.py", "diagonal"]
    result = job(program, env=env | {"JAXMPI_TUNE": "whole_array_bytes=1M"})
    assert not any(report["by_library"] for report in result.succeeded(2))
    assert re.search("made whole for LAPACK .* Install ScaLAPACK", result.err)


@pytest.mark.slow
def test_one_for_the_other_mpi_is_an_error_if_it_is_named():
    result = job(CHECKED, env=using("reference"))
    result.failed("it is built for Open MPI, but the job runs on")


@pytest.mark.slow
def test_those_that_do_not_fit_are_passed_over(tmp_path):
    (tmp_path / "libscalapack.so").symlink_to(scalapack("reference"))
    empty_scalapack(tmp_path / "libscalapack.so.2", "long numroc_(long* n) { return *n / 2; }")
    result = find({"LD_LIBRARY_PATH": tmp_path})
    result.failed("is built for Open MPI", "has 64-bit integers", "jaxmpi[linalg]")


@pytest.mark.slow
def test_one_without_a_blas_is_refused_or_completed(tmp_path):
    numroc = "void dgemm_(); int numroc_(int* n) { dgemm_(); return *n / 2; }"
    empty_scalapack(tmp_path / "libsci_gnu_mpi.so", numroc)
    env = {"LD_LIBRARY_PATH": tmp_path}
    find(env).failed("it calls dgemm_, but is linked to no library that has it", "LD_PRELOAD")
    blas = jobs.compile_library(tmp_path / "blas.so", source="void dgemm_() {}")
    assert "libsci_gnu_mpi.so, found" in find(env | {"LD_PRELOAD": blas}).out
    os.rename(blas, tmp_path / "libsci_gnu.so")
    assert "libsci_gnu_mpi.so, found" in find(env).out


@pytest.mark.slow
def test_ranks_that_are_out_of_step_never_enter_it():
    program = ["linalg/cholesky.py", "out of step"]
    job(program, env=using("mkl"), timeout=60).failed("ranks disagree")


@pytest.mark.slow
def test_a_rank_that_dies_in_it_ends_the_job():
    result = job(["linalg/killed_in_eigh.py"], env=using("mkl"), timeout=60)
    result.failed()
    assert not result.reports


@pytest.mark.slow
@pytest.mark.jax_hosts(2)
def test_the_example_finds_the_noise():
    main = runpy.run_path(os.path.join(jobs.ROOT, "examples", "gaussian_process.py"))["main"]
    assert main() == pytest.approx(0.3, abs=0.03)
