name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.runner }}
    container: almalinux:8 # A wheel needs the glibc that it was built with, here 2.28.
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: ci/manylinux ${{ matrix.python }} house
      - uses: actions/upload-artifact@v4
        with:
          name: wheelhouse-${{ runner.arch }}-python${{ matrix.python }}
          path: house
