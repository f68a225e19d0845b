"""The patches, and a wheelhouse built with them. These fetch packages."""

import json
import re
import shlex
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
    expected = ["applies", "not", "applies", "applies", "applies", "applies", "not", "applies"]
    assert (result.status, states(result)) == (0, expected), result
    assert bridge.read_text() == original

    call("patch", "-p1", "--fuzz=0", "-i", series.load("jax")[0].path, cwd=sdist)
    bridge.write_text(original.replace("distribute_options.update(", "options.update("))
    result = jaxmpi("patches", "check", "--jax", sdist)
    assert states(result) == ["already", "not", "CONFLICT", *expected[3:]]
    result.failed("@@ -", "+  if options is not None or plugin_name")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert jaxmpi("patches", "export", folder).status == 0
    return {name: sorted((folder / name).iterdir()) for name in ("jax", "xla")}


def git_am(sdist, mails):
    listed = "".join(
        f'        "clusters/{name}_cluster.py",\n' for name in ("mpi4py", "ompi", "slurm")
    )
    (sdist / "jax" / "_src" / "BUILD").write_text(f"srcs = [\n{listed}]\n")
    git = ["git", "-C", sdist, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    call(*git, "init"), call(*git, "add", "."), call(*git, "commit", "-m", "sdist")
    call(*git, "am", *mails)
    return {"PYTHONPATH": f"{sdist}:{jobs.PROGRAMS}", "JAXMPI_DISABLE": "1"}


def passes(test, env):
    result = jobs.run([sys.executable, test], env)
    return result.status == 0 and "Ran 2 tests" in result.err


@pytest.mark.slow
def test_export_is_accepted_by_git_am(sdist, exported):
    env = git_am(sdist, exported["jax"])
    assert states(jaxmpi("patches", "check", "--jax", sdist)) == ["already"] * 8
    (pattern,) = re.findall(r'glob\(\["(.*)"\]\)', (sdist / "jax" / "_src" / "BUILD").read_text())
    in_build = {str(each.relative_to(sdist)) for each in sdist.glob(f"jax/_src/{pattern}")}
    assert in_build == set(source.new_jax_files())
    assert all((sdist / name).exists() for name in source.new_jax_files())
    assert passes(sdist / "tests" / "mpi_cluster_test.py", env)
    assert passes(sdist / "tests" / "visible_gpus_test.py", env)


def test_the_export_begins_with_the_detectors_alone(exported):
    first = "".join(path.read_text() for path in exported["jax"][:2])
    assert "class MpichCluster" in first
    assert "class MpiClusterTest" in first
    assert len(re.findall(r"(?m)^\+", first)) < 300
    assert "ROCm" in exported["jax"][2].read_text()
    assert len(exported["xla"]) == len(series.load("xla")) == 9
    jaxmpi("patches", "export", exported["jax"][0].parent).failed("not an empty folder")


@pytest.mark.slow
def test_the_detector_commits_start_a_job_without_jaxmpi(sdist, exported, cluster):
    env = git_am(sdist, exported["jax"][:2])
    assert passes(sdist / "tests" / "mpi_cluster_test.py", env)
    for under in ("mpich5", "openmpi5"):
        jobs.job(["wheelhouse/detectors_alone.py"], env=env, under=under).succeeded(2, "gloo")
        # gloo needs host names that resolve, so these ranks only meet at the coordinator.
        meet = "jax.distributed.initialize(); print('rank', distributed.global_state.process_id)"
        command = jobs.python(f"from jax._src import distributed; {meet}")
        result = cluster.run(command, [0, 1], env, under)
        assert (result.status, sorted(re.findall(r"rank (\d)", result.out))) == (0, ["0", "1"])


@pytest.mark.parametrize("upstream", ["jax", "xla"])
def test_every_patch_is_in_its_series_and_has_a_header(upstream):
    patches = series.load(upstream)
    assert [patch.path for patch in patches] == sorted(patches[0].path.parent.glob("*.patch"))
    for patch in patches:
        assert re.match(r"(?s)Description: .*To reproduce: .*Upstream: .*Forwarded: ", patch.header)
        # Without these lines, Bazel's own patch program takes all hunks for the last file's.
        assert re.findall(r"(?m)^diff --git \S+ b/(\S+)", patch.diff) == patch.files


def plan(folder, *options):
    return jaxmpi("wheels", "--output", folder / "house", "--from-source", "--dry-run", *options)


@pytest.mark.parametrize("version", ["0.10.2", "0.11.2", "0.12.1", "0.12.2", "1.0.0"])
def test_a_dry_run_prints_the_source_build(version, tmp_path):
    build = f"bazel run --repo_env=JAXMPI_JAX_VERSION={version} //:wheels"
    plain = plan(tmp_path, "--jax-version", version).out
    assert (plain.count(build), "rocm" in plain) == (1, False)
    assert f"jaxlib=={version}+mpi.1" in plain
    rocm = plan(tmp_path, "--jax-version", version, "--rocm-path", "/opt/my rocm").out
    assert rocm.count(build) == 2
    words = shlex.split(rocm, comments=True)
    assert "--rocm_path=/opt/my rocm" in words
    assert "--bazel_startup_options=--bazelrc=build/rocm/rocm.bazelrc" in words
    assert "--bazel_options=--repo_env=ROCM_PATH='/opt/my rocm'" in words
    assert not list(tmp_path.iterdir())


def test_the_default_pin_is_the_newest_for_this_python(tmp_path):
    newest = "0.10.2" if sys.version_info < (3, 12) else list(source.pins()["RELEASES"])[-1]
    result = plan(tmp_path, "--rocm-version", "70")
    assert f"JAXMPI_JAX_VERSION={newest} " in result.out
    assert "--rocm-version has no effect" in result.err
    plan(tmp_path, "--jax-version", "0.9.0").failed("Pick 0.10.2 or a later release")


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
    assert {"jax_tag", "xla_commit", "xla_sha256"} <= set(manifest["pins"])
    assert "manylinux" in next(house.glob("jaxmpi-*")).name
    call(sys.executable, "-m", "venv", folder / "venv")
    call(folder / "venv" / "bin" / "pip", "install", "--no-index", "--find-links", house, "jaxmpi")
    yield folder / "venv" / "bin" / "python"
    shutil.rmtree(folder)


@pytest.mark.slow
def test_the_wheelhouse_works_and_registers_nothing_twice(site, under):
    program = ["wheelhouse/patched_jax.py"]
    assert jobs.job(program, under=under, interpreter=site).succeeded(2)[0]["attached"]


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
