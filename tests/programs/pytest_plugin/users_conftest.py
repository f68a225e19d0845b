"""A user's conftest.py, with an option and a fixture of its own."""

import sys

import pytest


def pytest_configure():
    if "jax" in sys.modules:
        sys.modules["jax"].config.update("jax_num_cpu_devices", 8)


def pytest_addoption(parser):
    parser.addoption("--word")


@pytest.fixture(scope="module")
def word(request):
    return request.config.getoption("--word")
