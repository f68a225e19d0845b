#!/usr/bin/env bash
# Runs JAX's own build on the patched trees. Arguments: trees.tar, the version's suffix, and then
# options of build.py.
set -euo pipefail

trees=$(realpath "$1")
suffix=$2
shift 2

# The same folder each time, so that the inner Bazel keeps its cache between runs.
work=${BUILD_WORKSPACE_DIRECTORY:?start this with bazel run}/build/upstream
rm -rf "$work"
mkdir -p "$work"
tar -xf "$trees" -C "$work"

options=(
  --wheels=jaxlib
  --output_path="$BUILD_WORKSPACE_DIRECTORY/dist"
  --bazel_options=--repo_env=ML_WHEEL_TYPE=release
  --bazel_options=--repo_env=ML_WHEEL_VERSION_SUFFIX="$suffix"
)
if [[ -d $work/xla ]]; then
  options+=(--local_xla_path="$work/xla")
fi
cd "$work/jax"
exec python3 build/build.py build "${options[@]}" "$@"
