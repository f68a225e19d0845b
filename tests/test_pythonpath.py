"""jaxmpi in a folder on PYTHONPATH, as Spack, EasyBuild and `pip --target` install it."""

import json
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest

import jobs
from jobs import SUM

INSTALLED = Path(sysconfig.get_path("platlib"))
OURS = {path.parts[0] for path in metadata.files("jaxmpi")} - {"..", "__pycache__"}
SHOW = "import sys, sitecustomize; print('_jaxmpi_hook' in sys.modules, sitecustomize.NAME)"


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """One that has no packages, and so reads no .pth file of ours."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin" / "python"


def install_into(folder):
    folder.mkdir(exist_ok=True)
    for name in OURS:
        (folder / name).symlink_to(INSTALLED / name)
    return folder


def sites_own(folder, name="sitecustomize.py"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("NAME = 'site'\nprint('it runs')\n")
    return folder


def on_path(*folders):
    return {"PYTHONPATH": ":".join(map(str, folders))}


def test_we_install_no_file_that_another_package_could_have():
    assert {name for name in OURS if "jaxmpi" not in name} == {
        f"sitecustomize{sysconfig.get_config_var('EXT_SUFFIX')}"
    }


@pytest.mark.parametrize(
    "name", ["later/sitecustomize.py", "later/sitecustomize/__init__.py", "ours/sitecustomize.py"]
)
def test_the_sites_own_sitecustomize_still_runs_once(bare_python, tmp_path, name):
    folders = [install_into(tmp_path / "ours"), install_into(tmp_path / "copy"), tmp_path / "later"]
    sites_own(tmp_path, name)
    result = jobs.run([bare_python, "-c", SHOW], on_path(*folders))
    assert (result.out, result.err) == ("it runs\nTrue site\n", "")


def test_one_that_imports_the_next_finds_it(bare_python, tmp_path):
    first = tmp_path / "first"
    first.mkdir()
    shutil.copy(jobs.PROGRAMS / "pythonpath" / "imports_the_next.py", first / "sitecustomize.py")
    env = on_path(install_into(tmp_path / "ours"), first, sites_own(tmp_path / "second"))
    result = jobs.run([bare_python, "-c", SHOW], env)
    assert (result.out, result.err) == ("it runs\nit runs\nTrue site\n", "")


def test_an_older_jaxmpi_may_come_first_on_the_path(bare_python, tmp_path):
    (tmp_path / "_jaxmpi_hook.py").touch()
    env = on_path(tmp_path, install_into(tmp_path / "ours"), sites_own(tmp_path / "site"))
    result = jobs.run([bare_python, "-c", SHOW], env)
    assert (result.out, result.err) == ("it runs\nTrue site\n", "")


def test_it_loads_no_library_into_python(bare_python, tmp_path):
    code = "print('libstdc++' in open('/proc/self/maps').read())"
    assert jobs.run([bare_python, "-c", code], on_path(install_into(tmp_path))).out == "False\n"


@pytest.mark.slow
def test_an_unchanged_script_runs_over_mpi(bare_python):
    env = on_path(INSTALLED, jobs.PROGRAMS)
    jobs.job(SUM, env=env, interpreter=bare_python).succeeded(2)


def test_doctor_names_the_file_that_hides_ours_and_its_remedy_works(bare_python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("NAME = 'site'\n")
    env = on_path(tmp_path, INSTALLED)
    result = jobs.run([bare_python, "-m", "jaxmpi", "doctor", "--json"], env)
    problem = json.loads(result.out)["problems"][0]
    assert problem.startswith(f"{tmp_path / 'sitecustomize.py'} comes first")
    with open(tmp_path / "sitecustomize.py", "a") as file:
        file.write(problem.rpartition("file: ")[2])
    assert jobs.run([bare_python, "-c", SHOW], env).out == "True site\n"


def digest_of_build(tree):
    """What configuring the build writes, which compiles nothing of ours."""
    options = [f"-DPython_EXECUTABLE={sys.executable}", "-DSKBUILD_PROJECT_VERSION_FULL=1"]
    options.append(f"-Dpybind11_DIR={pytest.importorskip('pybind11').get_cmake_dir()}")
    subprocess.run(["cmake", "-S", tree, "-B", tree / "build", *options], check=True)
    return (tree / "build" / "_version.py").read_text()


@pytest.mark.slow
def test_the_digest_follows_the_source_and_not_the_build(tmp_path):
    from jaxmpi._tools.packaging import source
    from jaxmpi._version import SOURCE_DIGEST

    if not shutil.which("cmake"):
        jobs.missing("cmake")
    source.assemble(tmp_path)
    assert SOURCE_DIGEST in digest_of_build(tmp_path)
    seen = {SOURCE_DIGEST}
    for name in ("python/jaxmpi/_runtime/job.py", "xla_overlay/shm/slots.h"):
        with open(tmp_path / name, "a") as file:
            file.write("\n")
        seen.add(digest_of_build(tmp_path).split('"')[-2])
    assert len(seen) == 3
