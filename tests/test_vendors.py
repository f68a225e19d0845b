"""Vendors' MPIs, each imitated by a thin library over MPICH. See programs/vendor.c."""

import json
import os
import sys

import pytest

import jobs
import srun
from jaxmpi import Error
from jaxmpi._bootstrap.launchers.slurm import Slurm
from jaxmpi._bootstrap.mpi import search
from jaxmpi._bootstrap.mpi.library import Library
from jobs import SUM, compile_library, job, python, slow

CRAY = "MPI VERSION    : CRAY MPICH version 8.1.28.29 (ANL base 3.4a2)"
INTEL = "Intel(R) MPI Library 2021.11 for Linux* OS"
MPICH = "MPICH Version:      4.3.0"
MVAPICH = {
    "MV2_ENABLE_AFFINITY": "MVAPICH2 Version      :\\t2.3.7",
    "MVP_ENABLE_AFFINITY": "MVAPICH Version:\\t3.0",
}
GPU_SITE = {"MPICH_GPU_SUPPORT_ENABLED": "1"}


@pytest.fixture
def vendor(tmp_path):
    def build(version, *options, name="libmpi_vendor.so"):
        real, source = jobs.mpi().library, jobs.PROGRAMS / "vendor.c"
        linking = [real, f"-Wl,-rpath,{os.path.dirname(real)}"]
        defines = [f'-DVERSION="{version}"', *options]
        return compile_library(tmp_path / "lib" / name, source, *defines, *linking)

    return build


def doctor(env):
    """What it finds, with MPICH's mpiexec as the user's."""
    path = f"{os.path.dirname(jobs.mpi().mpiexec)}:{env.get('PATH', os.environ['PATH'])}"
    return json.loads(jobs.jaxmpi("doctor", "--json", env=env | {"PATH": path}).out)


@pytest.mark.parametrize("compiler", ["gnu_123", "cray", "nvidia", "intel", "amd", "aocc"])
def test_crays_library_is_found_by_each_name(vendor, tmp_path, monkeypatch, compiler):
    path = vendor(CRAY, name=f"libmpi_{compiler}.so.12")
    monkeypatch.setenv("CRAY_MPICH_DIR", str(tmp_path))
    assert search.find(Slurm({"PALS_APID": "1"}), must_speak=True).path == path


@pytest.mark.slow
def test_crays_mpi_starts_by_pmi2_before_jax_and_without_gtl(vendor):
    env = {"JAXMPI_LIBRARY": vendor(CRAY, "-DCRAY"), **GPU_SITE}
    result = srun.with_pmi(python(["vendors/early_start.py"]), env=env)
    assert [(each["early"], each["left"]) for each in result.succeeded(2)] == [([True], "1")] * 2
    assert result.err == ""


@pytest.mark.slow
def test_crays_gpu_support_stays_on_where_gtl_is_loaded(vendor, tmp_path):
    gtl = compile_library(tmp_path / "lib" / "libmpi_gtl_cuda.so", source="int gtl_is_loaded;")
    env = {"JAXMPI_LIBRARY": vendor(CRAY, "-DCRAY"), "LD_PRELOAD": gtl, **GPU_SITE}
    result = srun.with_pmi(python(SUM), env=env)
    result.succeeded(2)
    assert "GPU support is on" in result.err


@pytest.mark.parametrize("variable", ["MV2_ENABLE_AFFINITY", slow("MVP_ENABLE_AFFINITY")])
def test_mvapich_grants_threads(vendor, variable):
    library = vendor(MVAPICH[variable], f'-DAFFINITY="{variable}"')
    assert job(SUM, env={"JAXMPI_LIBRARY": library}).succeeded(2)[0]["library"] == library


@pytest.mark.slow
def test_mvapichs_binding_is_refused_before_mpi_starts(vendor):
    env = {"JAXMPI_LIBRARY": vendor(MVAPICH["MV2_ENABLE_AFFINITY"], "-DABORTS")}
    job(SUM, env=env | {"MV2_ENABLE_AFFINITY": 1}).failed("set MV2_ENABLE_AFFINITY=0")


@pytest.fixture
def slurm(tmp_path):
    """An installation of it, on PATH."""
    (tmp_path / "slurm" / "bin").mkdir(parents=True)
    (tmp_path / "slurm" / "lib64").mkdir()
    (tmp_path / "slurm" / "bin" / "srun").touch(0o755)
    return {"PATH": f"{tmp_path}/slurm/bin:{os.environ['PATH']}"}


@pytest.mark.slow
def test_intel_mpi_gets_slurms_pmi_library_or_is_not_started(vendor, slurm, tmp_path):
    env = {"JAXMPI_LIBRARY": vendor(INTEL, "-DINTEL"), **slurm}
    result = srun.with_pmi(python(SUM), env=env)
    result.succeeded(2, "gloo")
    assert "Set I_MPI_PMI_LIBRARY" in result.err
    (tmp_path / "slurm" / "lib64" / "libpmi2.so.0").touch()
    srun.with_pmi(python(SUM), env=env).succeeded(2)


@pytest.fixture
def mpich_on_pmix(vendor, tmp_path):
    pmix = compile_library(tmp_path / "lib" / "libpmix.so.2", source="void PMIx_Init() {}")
    return vendor(MPICH, "-DABORTS", pmix, name="libmpich.so.12")


@pytest.mark.slow
def test_mpich_on_pmix_is_not_started_by_pmi(mpich_on_pmix):
    result = srun.with_pmi(python(SUM), env={"JAXMPI_LIBRARY": mpich_on_pmix})
    result.succeeded(2, "gloo")
    assert "it starts by PMIX, but srun offers PMI" in result.err
    assert "--mpi=pmix" in result.err


def test_mpich_on_pmix_is_preferred_to_the_systems_open_mpi(mpich_on_pmix, tmp_path, monkeypatch):
    monkeypatch.setenv("MPI_HOME", str(tmp_path))
    library = search.find(Slurm({"PMIX_NAMESPACE": "1"}), must_speak=True)
    assert (library.path, library.speaks) == (mpich_on_pmix, {"pmix"})
    assert "srun --mpi=pmix" in library.vendor.traps()[0]


def test_the_draft_abi_is_refused(vendor):
    with pytest.raises(Error, match=r"a draft of the standard ABI.*libmpi\.so\.12"):
        Library(vendor(MPICH, name="libmpi_abi.so.1"), "named")


@pytest.mark.slow
@pytest.mark.parametrize(("env", "warnings"), [({}, 0), ({"CXI_FORK_SAFE": 0}, 2)])
def test_forks_are_made_safe_before_mpi_starts(vendor, env, warnings):
    result = job(SUM, env={"JAXMPI_LIBRARY": vendor(MPICH, "-DFABRIC"), **env})
    result.succeeded(2)
    assert result.err.count("a fork is not safe") == warnings


@pytest.mark.slow
def test_mpi_init_has_a_deadline_under_srun(vendor):
    code = "jax.distributed.initialize(initialization_timeout=4)"
    env = {"JAXMPI_LIBRARY": vendor(MPICH, "-DHANGS")}
    srun.with_pmi(python(code), env=env, timeout=30).failed(
        "MPI_Init did not return within 4 s", "--mpi=pmix", "IMPLEMENTATION=gloo"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "env", "phrase"),
    [
        (CRAY, GPU_SITE, "GTL library is not loaded"),
        (INTEL, {}, "Set I_MPI_PMI_LIBRARY"),
        (MVAPICH["MVP_ENABLE_AFFINITY"], {}, "MVP_ENABLE_AFFINITY=0"),
    ],
    ids=["cray", "intel", "mvapich"],
)
def test_doctor_warns_of_a_vendors_trap(vendor, slurm, version, env, phrase):
    (warning,) = doctor({"JAXMPI_LIBRARY": vendor(version), **slurm, **env})["warnings"]
    assert phrase in warning


@pytest.mark.slow
@pytest.mark.per_jax
def test_doctor_warns_of_the_nodes_and_the_steps_traps(tmp_path):
    (tmp_path / "cxi0").touch()
    code = (
        "import jaxmpi._tools.cli, jaxmpi._tools.cli.doctor.traps as traps; "
        f"traps.FABRICS = ['{tmp_path}/*']; traps.quota.limits = lambda: {{'job': 0.5}}; "
        "jaxmpi._tools.cli.main(['doctor', '--json'])"
    )
    env = {"CXI_FORK_SAFE": 0, "SLURM_DISTRIBUTION": "arbitrary"}
    fork, quota, hosts = json.loads(srun.with_pmi([sys.executable, "-c", code], env=env).out)[
        "warnings"
    ]
    assert "CXI_FORK_SAFE is off" in fork
    assert "only 0.5 of" in quota
    assert "--distribution=arbitrary" in hosts


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["openmpi5", "mvapich"])
def test_doctor_proves_the_mpi_of_the_users_mpiexec(name):
    users = jobs.mpi(name)
    env = {"PATH": f"{os.path.dirname(users.mpiexec)}:{os.environ['PATH']}"}
    found = json.loads(jobs.jaxmpi("doctor", "--json", env=env).out)
    assert (found["ok"], found["facts"]["launcher"]) == (True, users.mpiexec)
    assert found["facts"]["library"].startswith(users.library)
