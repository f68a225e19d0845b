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
        # The oldest runners, as a wheel needs the glibc that it was built with.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
        python: ["3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: ci/wheels house
      - uses: actions/upload-artifact@v4
        with:
          name: wheelhouse-${{ runner.arch }}-python${{ matrix.python }}
          path: house
