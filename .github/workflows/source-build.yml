name: Source build

on:
  workflow_dispatch:
    inputs:
      jax:
        description: A release of JAX, from 0.10.2 on
        required: true
      runner:
        description: The label of a larger runner; the 14 GB of a standard one do not hold the build
        required: true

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
