"""Builds a wheelhouse."""

import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.packaging import series, source, source_build, staging

_LINES_OF_LOG = 25


def build(
    output: Path, version: str | None, *, rocm: dict[str, str], from_source: bool, dry_run: bool
) -> None:
    installed = metadata.version("jax").partition("+")[0]
    version = source_build.choose(version) if from_source else version or installed
    if dry_run:
        if from_source:
            print(f"# {source_build.needs(version)}")
        return _Builder(Path("WORK"), output, version, dry_run=True).build(rocm, from_source)
    if from_source:
        source_build.check_tools(version)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So as to clean up.
    with staging.new_folder(output) as house, tempfile.TemporaryDirectory() as work:
        _Builder(Path(work), house, version, dry_run=False).build(rocm, from_source)
        _describe(house, version, from_source)
    print(f"Install with: pip install --no-index --find-links {shlex.quote(str(output))} jaxmpi")


class _Builder:
    def __init__(self, work: Path, house: Path, version: str, *, dry_run: bool) -> None:
        self.work, self.house, self.version, self.dry_run = work, house, version, dry_run
        self.tools = work / "tools" / "bin"
        self.pip = [self.tools / "python", "-m", "pip"]
        self.project = work / "jaxmpi"

    def build(self, rocm: dict[str, str], from_source: bool) -> None:
        self.run(
            "making an environment for the build tools",
            [sys.executable, "-m", "venv", self.tools.parent],
        )
        self.run("installing them", [*self.pip, "install", "auditwheel", "patchelf"])
        self.build_jax()
        if not self.dry_run:
            source.assemble(self.project)
        if from_source:
            self.build_jaxlib(rocm)
        self.build_jaxmpi()
        suffix = source.pins()["VERSION_SUFFIX"]
        wanted = [f"jax=={self.version}{suffix}", f"jaxlib=={self.version}{suffix * from_source}"]
        # Our wheels go by path, so that no index can supply another of the same name.
        ours = self.found(self.house, "jaxmpi-*.whl")
        options = ["--only-binary=:all:", "--find-links", self.house, "--dest", self.house]
        self.run("fetching what they need", [*self.pip, "download", *options, ours, *wanted])

    def build_jax(self) -> None:
        options = ["--no-deps", "--no-binary=jax", "--dest", self.work]
        self.run(
            f"fetching the source of jax {self.version}",
            [*self.pip, "download", *options, f"jax=={self.version}"],
        )
        tree = self.work / f"jax-{self.version}"
        if not self.dry_run:
            with tarfile.open(self.found(self.work, "jax-*.tar.gz")) as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)
                archive.extractall(self.work)
            patch_jax(tree)
        self.run(
            "building jax with patches/jax",
            [*self.pip, "wheel", "--no-deps", "--wheel-dir", self.house, tree],
        )

    def build_jaxlib(self, rocm: dict[str, str]) -> None:
        bazel = ["bazel", "run", f"--repo_env=JAXMPI_JAX_VERSION={self.version}", "//:wheels", "--"]
        shared = ["--python_version={}.{}".format(*sys.version_info), f"--output_path={self.house}"]
        for purpose, options in source_build.runs(rocm).items():
            self.run(purpose, [*bazel, *options, *shared], self.project)

    def build_jaxmpi(self) -> None:
        plain = self.work / "plain"
        self.run(
            "building jaxmpi", [*self.pip, "wheel", "--no-deps", "--wheel-dir", plain, self.project]
        )
        repair = [self.tools / "auditwheel", "repair", "--wheel-dir", self.house]
        self.run("checking that it is portable", [*repair, self.found(plain, "jaxmpi-*.whl")])

    def found(self, folder: Path, pattern: str) -> Path:
        return folder / pattern if self.dry_run else next(folder.glob(pattern))

    def run(self, purpose: str, command: list[object], cwd: Path | None = None) -> None:
        """A command with a folder of its own takes long, and shows its output."""
        words = list(map(str, command))
        if self.dry_run:
            print(f"# {purpose}\n{f'cd {cwd} && ' if cwd else ''}{shlex.join(words)}")
            return
        print(f"{purpose} ...", file=sys.stderr, flush=True)
        path = os.pathsep.join([str(self.tools), os.environ.get("PATH", os.defpath)])
        done = subprocess.run(
            words,
            cwd=cwd,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=None if cwd else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode:
            log = "\n".join((done.stdout or "").splitlines()[-_LINES_OF_LOG:])
            raise Error(
                f"{purpose} failed, so no wheelhouse was written:\n{shlex.join(words)}\n{log}"
            )


def patch_jax(tree: Path) -> None:
    """Turns an unpacked sdist into that of our version."""
    for verdict in series.apply("jax", tree):
        if verdict.state == series.CONFLICT:
            raise Error(
                f"{verdict.patch.path.name} does not fit {tree.name}. Pick another with "
                f"--jax-version.\n{verdict.detail}"
            )
    for name, path in source.new_jax_files().items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, tree / name)
    # The sdist ignores JAX's version variables, and its build looks for the second occurrence.
    version_file, suffix = tree / "jax" / "version.py", source.pins()["VERSION_SUFFIX"]
    text, changed = re.subn(
        r"(_release_version: str = '[\d.]+)'", rf"\g<1>{suffix}'", version_file.read_text()
    )
    if changed != 2:
        raise Error(f"cannot mark the version of {tree.name}. Pick another with --jax-version.")
    version_file.write_text(text)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _describe(house: Path, version: str, from_source: bool) -> None:
    pins = source.pins()
    suffix = pins["VERSION_SUFFIX"]
    applied = [*series.load("jax"), *(series.load("xla") if from_source else [])]
    manifest = {
        "python": platform.python_version(),
        "machine": platform.machine(),
        "jax": version + suffix,
        "jaxlib": version + suffix * from_source,
        "jaxlib_origin": "built from source with patches/xla" if from_source else "official",
        "pins": {"jax_tag": f"jax-v{version}", **pins["RELEASES"].get(version, {})},
        "patches": {
            f"{patch.upstream}/{patch.path.name}": _sha256(patch.path) for patch in applied
        },
        "wheels": sorted(path.name for path in house.iterdir()),
    }
    (house / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
    sums = [f"{_sha256(path)}  {path.name}\n" for path in sorted(house.iterdir())]
    (house / "SHA256SUMS").write_text("".join(sums))
