name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        mpi: [mpich, openmpi]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # Its newest JAX has a pin, which the wheelhouse's tests need.
      # As root, since the tests of several nodes make network namespaces.
      - run: sudo env "PATH=$PATH" CI=true ci/test-with ${{ matrix.mpi }}
