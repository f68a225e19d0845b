name: Source build

on:
  workflow_dispatch:
    inputs:
      jax:
        description: One of the pins in xla_overlay/pins.bzl
        required: true
      runner:
        description: The runner's label; the build takes hours on a small one
        default: ubuntu-24.04

permissions:
  contents: read

jobs:
  build:
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 360
    env:
      JAX: ${{ inputs.jax }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # GitHub's runners have Bazelisk as `bazel`, which fetches the Bazel that each build names.
      - run: ci/wheels house --from-source --jax-version "$JAX"
      - uses: actions/upload-artifact@v4
        with:
          name: wheelhouse-from-source
          path: house
