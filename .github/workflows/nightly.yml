name: JAX's nightly

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nightly:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      # A repository variable: the index that JAX's installation guide gives for nightly wheels.
      INDEX: ${{ vars.JAX_NIGHTLY_INDEX }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/checkout@v4
        with:
          repository: jax-ml/jax
          path: build/jax
      - uses: actions/checkout@v4
        with:
          repository: openxla/xla
          path: build/xla
      # As root, since the tests of several nodes make network namespaces.
      - run: >-
          sudo env "PATH=$PATH" CI=true ci/nightly build/jax build/xla
          --extra-index-url "${INDEX:?set the repository variable JAX_NIGHTLY_INDEX}"
