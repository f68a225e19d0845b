"""The project's own source, which an installed wheel carries too."""

import ast
import shutil
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parents[2]
ROOT = PACKAGE / "_source" if (PACKAGE / "_source").is_dir() else PACKAGE.parents[1]

_TOP_LEVEL = (
    ".bazelrc",
    ".bazelversion",
    "BUILD",
    "CMakeLists.txt",
    "LICENSE",
    "README.md",
    "WORKSPACE",
    "pyproject.toml",
)


def pins() -> dict[str, Any]:
    """The assignments in pins.bzl, which are Python literals too."""
    statements = ast.parse((ROOT / "xla_overlay" / "pins.bzl").read_text()).body
    assignments = [statement for statement in statements if isinstance(statement, ast.Assign)]
    return {ast.unparse(each.targets[0]): ast.literal_eval(each.value) for each in assignments}


def new_jax_files() -> dict[str, Path]:
    """Whole files that go into JAX's tree, by their path there."""
    modules = PACKAGE / "_bootstrap"
    return {
        f"{pins()['MODULES_IN_JAX']}/{path.relative_to(modules)}": path
        for path in sorted(modules.rglob("*.py"))
    }


def exported_jax_files() -> dict[str, Path]:
    """Those, and the ones that only a series for upstream has."""
    places = {"clusters": "jax/_src/clusters", "tests": "tests"}
    return new_jax_files() | {
        f"{places[path.parent.name]}/{path.name}": path
        for path in sorted(ROOT.glob("patches/jax/*/*.py"))
    }


def assemble(tree: Path) -> None:
    """Lays the source out as a checkout has it."""
    built = shutil.ignore_patterns("_source", "_version.py", "__pycache__", "*.so")
    shutil.copytree(PACKAGE, tree / "python" / "jaxmpi", ignore=built)
    for name in ("jaxmpi.pth", "_jaxmpi_hook.py", "_jaxmpi_sitecustomize.py"):
        shutil.copy(PACKAGE.parent / name, tree / "python")
    for name in ("patches", "xla_overlay"):
        shutil.copytree(ROOT / name, tree / name, ignore=built)
    for name in _TOP_LEVEL:
        shutil.copy(ROOT / name, tree)
