"""A user's test that is expected to fail, after initialize() if START says so."""

import os

import jax
import pytest

if os.environ["START"] == "initialize":
    jax.distributed.initialize()


@pytest.mark.xfail
def test_it():
    raise AssertionError
