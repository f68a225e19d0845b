"""The recipes for Spack, EasyBuild and conda. Stand-ins take the place of those three."""

import hashlib
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import unquote, urlparse

import pytest

from jaxmpi._jax.private import releases
from jaxmpi._runtime.scalapack import search
from jobs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSION = PROJECT["version"]
SDIST = f"jaxmpi-{VERSION}.tar.gz"
CONTENT = b"an sdist"
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()
TEMPLATES = ["ci/conda/recipe.yaml", "ci/easybuild/jaxmpi.eb", "ci/spack/package.py"]


@pytest.fixture
def folder(tmp_path):
    """What ci/recipes writes, after it was moved as if to a cluster."""
    sdist = tmp_path / "written" / SDIST
    sdist.parent.mkdir()
    sdist.write_bytes(CONTENT)
    runpy.run_path(ROOT / "ci/recipes")["write_recipes"](sdist)
    return sdist.parent.rename(tmp_path / "moved away")


@pytest.fixture
def easyconfig(folder):
    (path,) = folder.glob("*.eb")
    values = runpy.run_path(path)
    assert path.name == "{name}-{version}-{toolchain[name]}-{toolchain[version]}.eb".format(
        **values
    )
    return values


@pytest.fixture
def spack(folder, monkeypatch):
    """It records the directives, and has the package's class as `recipe`."""
    api = mock.Mock()
    monkeypatch.setitem(sys.modules, "spack.package", api)
    base = SimpleNamespace(PythonPackage=dict)  # A package gives its dependencies by name.
    monkeypatch.setitem(sys.modules, "spack_repo.builtin.build_systems.python", base)
    path = folder / "spack_repo/jaxmpi/packages/py_jaxmpi/package.py"
    api.recipe = runpy.run_path(path)["PyJaxmpi"]
    return api


def needed_by_default(spack):
    on = [f"+{call.args[0]}" for call in spack.variant.mock_calls if call.kwargs["default"]]
    calls = spack.depends_on.mock_calls
    return [call.args[0] for call in calls if call.kwargs.get("when") in (None, *on)]


def spack_load(spack, variants, **dependencies):
    package, variables = spack.recipe(mpi=SimpleNamespace(prefix="/mpi"), **dependencies), {}
    package.spec = SimpleNamespace(satisfies=variants.__contains__)
    package.setup_run_environment(SimpleNamespace(set=variables.__setitem__))
    return variables


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_recipe_names_every_dependency_but_not_the_version(template):
    text = (ROOT / template).read_text()
    names = [re.match(r"\w+", each)[0] for each in PROJECT["dependencies"]]
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []
    assert not re.search(r"""jaxmpi-\d|\bversion( = |: |\()["']?\d""", text)


def test_spack_gets_the_sdist_with_its_version_and_checksum(spack, folder):
    spack.version.assert_called_once_with(VERSION, sha256=CHECKSUM)
    source = Path(unquote(urlparse(spack.recipe.url).path))
    assert (source.name, source.read_bytes()) == (SDIST, CONTENT)
    assert "namespace: jaxmpi\n" in (folder / "spack_repo/jaxmpi/repo.yaml").read_text()


def test_spack_takes_a_jax_that_rewrites_unless_told_otherwise(spack):
    oldest, rewriting = (
        f"py-jax@{each.first}:" for each in (releases.SUPPORTED, releases.REWRITES)
    )
    assert {oldest, rewriting} <= set(needed_by_default(spack))
    always = [call.args[0] for call in spack.depends_on.mock_calls if "when" not in call.kwargs]
    assert [spec for spec in always if spec.startswith("py-jax@")] == [oldest]


@pytest.mark.parametrize("file", ["lib/libscalapack.so", "mkl/2025/lib/libmkl_scalapack_lp64.so.2"])
def test_the_search_finds_spacks_scalapack(spack, file, tmp_path, monkeypatch):
    assert "scalapack" in needed_by_default(spack)
    library, provider = tmp_path / file, SimpleNamespace(prefix=str(tmp_path))
    library.parent.mkdir(parents=True)
    library.touch()
    if "mkl" in file:
        provider.component_prefix = str(library.parents[1])
    for name, value in spack_load(spack, ["+scalapack"], scalapack=provider).items():
        monkeypatch.setenv(name, value)
    assert str(library) in dict(search._candidates(SimpleNamespace(path="/mpi/lib/libmpi.so")))


def test_spack_names_the_mpi_without_scalapack_too(spack):
    assert spack_load(spack, []) == {"MPI_HOME": "/mpi"}


def test_easybuild_gets_the_version_and_the_checksum(easyconfig):
    assert easyconfig["exts_list"][-1] == ("jaxmpi", VERSION, {"checksums": [CHECKSUM]})


def test_easybuild_installs_a_jax_that_rewrites_from_wheels_for_its_python(easyconfig):
    versions = dict(each[:2] for each in easyconfig["dependencies"] + easyconfig["exts_list"])
    assert releases.REWRITES.include(versions["jax"])
    _, version, jaxlib = easyconfig["exts_list"][0]
    assert (version, jaxlib.get("easyblock")) == (versions["jax"], "PythonPackage")
    wheels = {
        jaxlib["source_tmpl"] % {"name": "jaxlib", "version": version, "arch": arch}
        for arch in ("aarch64", "x86_64")
    }
    assert set(jaxlib["checksums"][0]) == wheels
    assert "-cp{}{}-".format(*versions["Python"].split(".")) in jaxlib["source_tmpl"]


def test_conda_gets_the_version(tmp_path):
    recipe = (ROOT / "ci/conda/recipe.yaml").read_text()
    (variable,) = re.findall(r'version: \$\{\{ env.get\("(\w+)"\) }}', recipe)
    tool = tmp_path / "rattler-build/bin/rattler-build"
    tool.parent.mkdir(parents=True)
    tool.write_text(f"#!/bin/sh\nprintenv {variable}\n")
    tool.chmod(0o755)
    env = os.environ | {"CI_CACHE": str(tmp_path)}
    printed = subprocess.check_output(["ci/conda/build", tmp_path], cwd=ROOT, env=env, text=True)
    assert printed == f"{VERSION}\n"
