"""The patches, and a wheelhouse built with them. These fetch packages."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
from importlib import metadata

import pytest

import gpu_jobs
import jobs
from jaxmpi._tools.packaging import series, source
from jobs import jaxmpi

VERSION = metadata.version("jax")


def call(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    )


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    call(
        sys.executable,
        "-m",
        "pip",
        "download",
        "--no-deps",
        "--no-binary=jax",
        "-d",
        folder,
        f"jax=={VERSION}",
    )
    return next(folder.iterdir())


@pytest.fixture
def sdist(archive, tmp_path):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    return tmp_path / f"jax-{VERSION}"


def states(result):
    return re.findall(r"(?m)^\w+/\S+: (\w+)", result.out)


@pytest.mark.slow
@pytest.mark.per_jax
def test_check_tells_applies_upstream_and_conflict_apart(sdist):
    bridge = sdist / "jax" / "_src" / "xla_bridge.py"
    original = bridge.read_text()
    result = jaxmpi("patches", "check", "--jax", sdist)
    assert (result.status, states(result)) == (0, ["applies"] * 4 + ["not"]), result
    assert bridge.read_text() == original

    call("patch", "-p1", "--fuzz=0", "-i", series.load("jax")[0].path, cwd=sdist)
    bridge.write_text(original.replace("distribute_options.update(", "options.update("))
    result = jaxmpi("patches", "check", "--jax", sdist)
    assert states(result) == ["already", "applies", "applies", "CONFLICT", "not"]
    result.failed("@@ -", "+  if options is not None or plugin_name")


@pytest.mark.slow
def test_export_is_accepted_by_git_am(sdist, tmp_path):
    listed = "".join(
        f'        "clusters/{name}_cluster.py",\n' for name in ("mpi4py", "ompi", "slurm")
    )
    (sdist / "jax" / "_src" / "BUILD").write_text(f"srcs = [\n{listed}]\n")
    assert jaxmpi("patches", "export", tmp_path / "out").status == 0
    git = ["git", "-C", sdist, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    call(*git, "init"), call(*git, "add", "."), call(*git, "commit", "-m", "sdist")
    call(*git, "am", *sorted((tmp_path / "out" / "jax").iterdir()))
    assert states(jaxmpi("patches", "check", "--jax", sdist)) == ["already"] * 5
    in_build = re.findall(
        r'"(clusters/mpi_jobs/.*)"', (sdist / "jax" / "_src" / "BUILD").read_text()
    )
    assert {f"jax/_src/{name}" for name in in_build} == set(source.new_jax_files())
    env = {"PYTHONPATH": sdist, "JAXMPI_DISABLE": "1"}
    assert (
        "Ran 3 tests"
        in (result := jobs.run([sys.executable, sdist / "tests" / "mpi_jobs_test.py"], env)).err
    )
    assert result.status == 0, result
    assert len(list((tmp_path / "out" / "xla").iterdir())) == len(series.load("xla")) == 5
    jaxmpi("patches", "export", tmp_path / "out").failed("not an empty folder")


@pytest.mark.parametrize("upstream", ["jax", "xla"])
def test_every_patch_is_in_its_series_and_has_a_header(upstream):
    patches = series.load(upstream)
    assert [patch.path for patch in patches] == sorted(patches[0].path.parent.glob("*.patch"))
    for patch in patches:
        assert re.match(r"(?s)Description: .*To reproduce: .*Upstream: .*Forwarded: ", patch.header)


def test_a_dry_run_prints_the_source_build(tmp_path):
    options = ["--from-source", "--dry-run", "--rocm-path", "/opt/my rocm"]
    result = jaxmpi("wheels", "--output", tmp_path / "house", *options)
    assert "bazel run --repo_env=JAXMPI_JAX_VERSION=0.10.2 //:wheels" in result.out
    assert "'--rocm_path=/opt/my rocm'" in result.out
    assert not list(tmp_path.iterdir())
    jaxmpi("wheels", "--output", tmp_path, "--jax-version", "0.9.0", *options).failed("no pin")


@pytest.mark.slow
def test_a_failed_run_leaves_no_wheelhouse(tmp_path):
    env = {"PIP_NO_INDEX": "1"}
    jaxmpi("wheels", "--output", tmp_path / "house", env=env).failed("no wheelhouse was written")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The Python of a fresh environment, installed from a wheelhouse with no index."""
    folder = tmp_path_factory.mktemp("site")
    house = folder / "wheel house"
    result = jaxmpi("wheels", "--output", house, timeout=900)
    assert result.status == 0, result
    call("sha256sum", "--check", "SHA256SUMS", cwd=house)
    manifest = json.loads((house / "manifest.json").read_text())
    assert (manifest["jax"], manifest["jaxlib"]) == (f"{VERSION}+mpi.1", VERSION)
    assert "manylinux" in next(house.glob("jaxmpi-*")).name
    call(sys.executable, "-m", "venv", folder / "venv")
    call(folder / "venv" / "bin" / "pip", "install", "--no-index", "--find-links", house, "jaxmpi")
    yield folder / "venv" / "bin" / "python"
    shutil.rmtree(folder)


@pytest.mark.slow
def test_the_wheelhouse_works_and_registers_nothing_twice(site, under):
    code = """
        from jax._src.clusters import ClusterEnv
        names = [env.name for env in ClusterEnv._cluster_types]
        assert names[:2] == ["mpich", "pmix"] and len(names) == len(set(names))
        assert jax.__version__.endswith("+mpi.1")
        jax.distributed.initialize(); check_sum(); report()
    """
    assert jobs.job(code, under=under, interpreter=site).succeeded(2)[0]["attached"]


@pytest.mark.slow
def test_patched_jax_starts_a_job_by_itself(site, under):
    code = "jax.distributed.initialize(); check_sum(); report()"
    code += "; assert 'jaxmpi._runtime.job' not in sys.modules"
    jobs.job(code, env={"JAXMPI_DISABLE": "1"}, under=under, interpreter=site).succeeded(2, "gloo")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "want", "disable"),
    [(*gpu_jobs.CASES[0], "0"), *((*case, "1") for case in gpu_jobs.CASES)],
)
def test_patched_jax_picks_the_same_gpus(site, tmp_path, statement, want, disable):
    result = gpu_jobs.run(tmp_path, statement, {"JAXMPI_DISABLE": disable}, interpreter=site)
    assert gpu_jobs.devices(result) == want
