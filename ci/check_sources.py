"""Checks the overlay and the patches against real checkouts of JAX and XLA, which stay unchanged.

It builds no jaxlib and needs no network. Run ci/install and ci/install-headers first.
"""

import argparse
import os
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from compile_xla import Compiler, run

from jaxmpi._tools.cli.arguments import path
from jaxmpi._tools.packaging import series, source, source_build

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("CI_CACHE", ROOT / ".ci/cache"))
ROCM = {"rocm_path": "/opt/rocm", "rocm_amdgpu_targets": "gfx90a,gfx942"}
# Bazel's own modules depend on these, and would be looked up in a registry.
BUILT_IN_MODULES = """
    apple_support buildozer platforms protobuf rules_cc rules_java rules_license rules_proto
    rules_python zlib
""".split()  # noqa: SIM905


def patch_trees(jax: Path, xla: Path, work: Path) -> Path:
    """By the overlay's own rule."""
    options = [f"--repo_env=JAXMPI_JAX_DIR={jax}", f"--repo_env=JAXMPI_XLA_DIR={xla}"]
    asked = ["cquery", *options, "--output=files", "@upstream//:trees.tar"]
    name = re.findall(r"(?m)^external/.*", run(ROOT / "ci/bazel", *asked, cwd=ROOT))[0]
    base = run(ROOT / "ci/bazel", "info", "output_base", cwd=ROOT).splitlines()[0]
    return Path(shutil.copy(Path(base, name), work))


def resolve_configs(jax: Path, command: str, empty: Path) -> None:
    """In a workspace that has only JAX's settings, less the flags that repositories define."""
    for file in (*jax.glob(".*bazelrc"), *jax.glob("*.cfg"), *jax.glob("build/rocm/*.bazelrc")):
        target = empty / file.relative_to(jax)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(re.sub(r"--(no)?(@|//)\S+", "--announce_rc", file.read_text()))
    (empty / "WORKSPACE").touch()
    startup = re.findall(r"--bazelrc=\S+", command)
    run("bazel", "--batch", *startup, "build", "--nobuild", "--noenable_bzlmod", cwd=empty)


def check_builds(trees: Path, work: Path) -> Path:
    suffix, env = source.pins()["VERSION_SUFFIX"], {"BUILD_WORKSPACE_DIRECTORY": str(work)}
    upstream = work / "build/upstream"
    for purpose, options in source_build.runs(ROCM).items():
        script = ROOT / "xla_overlay/build_wheels.sh"
        printed = run(script, trees, suffix, *options, "--dry_run", env=env)
        command = re.findall(r"(?m)^.*bazel.* build .*//jaxlib/tools:.*", printed)[0]
        resolve_configs(upstream / "jax", command, work / "settings")
        print(f"{purpose}: build.py accepts the options, and Bazel has their configs")
    return upstream


def check_fetching(upstream: Path, original: Path, work: Path) -> None:
    """Bazel has a patch program of its own, which gets our list from JAX's MODULE.bazel."""
    folder, touched = work / "modules", {name for p in series.load("xla") for name in p.files}
    shutil.copytree(upstream / "jax/third_party/xla", folder / "third_party/xla")
    module = (upstream / "jax/MODULE.bazel").read_text()
    (override,) = re.findall(r'(?s)archive_override\(\s*module_name = "xla",.*?\n\)', module)
    theirs = "".join(file.read_text() for file in (folder / "third_party/xla").glob("*.patch"))
    (work / "MODULE.bazel").write_text('module(name = "xla")\n')
    (work / "BUILD").touch()
    with tarfile.open(work / "xla.tar", "w") as archive:
        for name in touched | set(re.findall(r"(?m)^--- a/(\S+)", theirs)):
            if (original / name).exists():
                archive.add(original / name, name)
        for name in ("MODULE.bazel", "BUILD"):
            archive.add(work / name, name)
    override = re.sub(r"\n *(integrity|strip_prefix) = .*", "", override)
    override = re.sub(r"(?s)urls = \[.*?\]", f'urls = ["{(work / "xla.tar").as_uri()}"]', override)
    (folder / "MODULE.bazel").write_text(f'bazel_dep(name = "xla")\n{override}\n')
    options = ["--enable_bzlmod", "--noenable_workspace", "--lockfile_mode=off"]
    for name in BUILT_IN_MODULES:
        (work / name).mkdir()
        (work / name / "MODULE.bazel").write_text(f'module(name = "{name}")\n')
        options.append(f"--override_module={name}={work / name}")
    bazel = ["bazel", "--batch", f"--output_base={work / 'base'}"]
    run(*bazel, "query", *options, "@xla//:all", cwd=folder)
    (fetched,) = (work / "base/external").glob("xla[~+]")
    for name in touched:
        run("diff", fetched / name, upstream / "xla" / name)
    print("bzlmod: Bazel fetches XLA with our patches")


def check_cpp(xla: Path, options: argparse.Namespace, work: Path) -> None:
    names = sorted({name for p in series.load("xla") for name in p.files if name.endswith(".cc")})
    work.mkdir()
    compiler = Compiler(xla, CACHE / "headers", options.mpitrampoline, work)
    objects = compiler.compile([xla / name for name in names])
    print(f"{len(names)} files compile, with the mpi.h of", options.mpitrampoline or "MPICH")
    if options.mpiwrapper:
        test, env = compiler.link_test(objects), {"MPITRAMPOLINE_LIB": str(options.mpiwrapper)}
        printed = run("timeout", 300, *options.mpiexec.split(), "-n", 4, test, env=env)
        print("on 4 ranks:", re.findall(r"\[  PASSED  \].*", printed)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jax", type=path)
    parser.add_argument("xla", type=path)
    parser.add_argument("--mpitrampoline", type=path, help="a checkout, for its mpi.h")
    parser.add_argument("--mpiwrapper", type=path, help="a libmpiwrapper.so, to run XLA's test on")
    parser.add_argument("--mpiexec", default="mpiexec", help="the one for that library")
    options = parser.parse_args()
    if options.mpiwrapper and not options.mpitrampoline:
        parser.error("--mpiwrapper needs --mpitrampoline")
    os.environ["PATH"] += f":{CACHE}/bazel/bin"
    os.environ.setdefault("JAVA_HOME", f"{CACHE}/bazel/lib/jvm")

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        trees = patch_trees(options.jax, options.xla, work)
        print("both series apply")
        upstream = check_builds(trees, work)
        check_fetching(upstream, options.xla, work)
        check_cpp(upstream / "xla", options, work / "cpp")


if __name__ == "__main__":
    main()
