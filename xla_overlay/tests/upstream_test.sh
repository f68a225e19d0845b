#!/usr/bin/env bash
# The overlay on stand-in trees: what it patches, and how it calls JAX's build.
set -euxo pipefail

build_wheels=$1
export BUILD_WORKSPACE_DIRECTORY=$TEST_TMPDIR
work=$TEST_TMPDIR/build/upstream

called=$("$build_wheels" "$2" +mpi.1 '--rocm_path=/opt/my rocm')
grep -Fx -- '--bazel_options=--repo_env=ML_WHEEL_VERSION_SUFFIX=+mpi.1' <<<"$called"
grep -Fx -- '--rocm_path=/opt/my rocm' <<<"$called"
[[ $called != *local_xla_path* ]]
grep -Fx 'second, patched' "$work/jax/lines.txt"
test -f "$work/jax/jax/_src/clusters/mpi_jobs/launchers/hydra.py"
test -f "$work/jax/third_party/xla/jaxmpi-0001-ours.patch"
# JAX's own patch stays, ours follow, and the file still means what it did.
python3 - "$work/jax/third_party/xla/workspace.bzl" <<'PYTHON'
import sys
seen = {}
exec(open(sys.argv[1]).read() + "repo()", {"archive": seen.update})
names = ["theirs.patch", "jaxmpi-0001-ours.patch", "jaxmpi-0002-upstream.patch"]
assert seen == {"name": "xla", "patch_file": [f"//third_party/xla:{name}" for name in names]}, seen
PYTHON

called=$("$build_wheels" "$3" +mpi.1)
grep -Fx -- "--local_xla_path=$work/xla" <<<"$called"
diff "$work/xla/lines.txt" - <<'TEXT'
alpha, patched by JAX
added after that
beta
gamma, already fixed
delta
TEXT

mkdir "$TEST_TMPDIR/modules"
tar -xf "$4" -C "$TEST_TMPDIR/modules"
diff "$work/xla/lines.txt" "$TEST_TMPDIR/modules/xla/lines.txt"
python3 - "$TEST_TMPDIR/modules/jax/MODULE.bazel" <<'PYTHON'
import sys
seen = {}
exec(open(sys.argv[1]).read(), {"archive_override": lambda module_name, **rest: seen.update({module_name: rest})})
names = ["theirs.patch", "jaxmpi-0001-ours.patch", "jaxmpi-0002-upstream.patch"]
ours = {"patch_strip": 1, "patches": [f"//third_party/xla:{name}" for name in names]}
assert seen == {"xla": ours, "other": {"patches": []}}, seen
PYTHON
