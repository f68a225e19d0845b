"""What a build of jaxlib from source needs, and the options that it gets."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.packaging import source

# JAX's build.py passes these to Bazel's actions only, but ROCm is found earlier than that.
_ROCM_VARIABLES = {"rocm_path": "ROCM_PATH", "rocm_amdgpu_targets": "TF_ROCM_AMDGPU_TARGETS"}


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _fits_python(pin: dict[str, str]) -> bool:
    return _numbers(pin["python"]) <= sys.version_info[:2]


def choose(version: str | None) -> str:
    """That release, or the newest pin that this Python can use."""
    releases: dict[str, dict[str, str]] = source.pins()["RELEASES"]
    oldest = next(iter(releases))
    if version and _numbers(version) < _numbers(oldest):
        raise Error(f"the patches do not fit jax {version}. Pick {oldest} or a later release.")
    return version or [name for name, pin in releases.items() if _fits_python(pin)][-1]


def _nearest_pin(version: str) -> dict[str, str]:
    """A release needs at least what the one before it does."""
    releases: dict[str, dict[str, str]] = source.pins()["RELEASES"]
    return [pin for name, pin in releases.items() if _numbers(name) <= _numbers(version)][-1]


def needs(version: str) -> str:
    pin = _nearest_pin(version)
    return f"jax {version} needs Python {pin['python']} or later, and Bazel {pin['bazel']}"


def check_tools(version: str) -> None:
    pin = _nearest_pin(version)
    if not _fits_python(pin):
        raise Error(f"{needs(version)}. Use a newer Python, or pick another with --jax-version.")
    found = ""
    if shutil.which("bazel"):
        with tempfile.TemporaryDirectory() as folder:  # There, Bazelisk answers for that release.
            Path(folder, "MODULE.bazel").touch()
            Path(folder, ".bazelversion").write_text(f"{pin['bazel']}.0\n")
            asked = subprocess.run(
                ["bazel", "--version"], cwd=folder, capture_output=True, text=True
            )
            found = asked.stdout.strip()
    wanted = _numbers(pin["bazel"])
    if not wanted <= _numbers(found) < (wanted[0] + 1,):
        raise Error(
            f"{needs(version)}, but PATH has {found or 'none'}. Install that one, or Bazelisk "
            "under the name bazel."
        )


def runs(rocm: dict[str, str]) -> dict[str, list[str]]:
    """Each run of JAX's build.py by its purpose. jaxlib itself is the same with ROCm."""
    found = {"building jaxlib with patches/xla": ["--wheels=jaxlib"]}
    if not rocm:
        return found
    options = [
        "--wheels=jax-rocm-plugin,jax-rocm-pjrt",
        "--bazel_startup_options=--bazelrc=build/rocm/rocm.bazelrc",
        "--bazel_options=--config=rocm_release_wheel",
    ]
    for name, variable in _ROCM_VARIABLES.items():
        if value := rocm.get(name):
            options.append(f"--{name}={value}")
            # build.py writes this into a .bazelrc, which is split as a shell would split it.
            options.append(f"--bazel_options=--repo_env={variable}={shlex.quote(value)}")
    return found | {"building the ROCm plugin": options}
