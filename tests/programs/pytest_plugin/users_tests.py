"""A user's tests, one for each outcome that a test with the marker can have."""

import sys
import time
import unittest

import pytest


def test_unmarked_pays_nothing(word):
    assert "jax" not in sys.modules
    assert "jaxmpi._native" not in sys.modules


@pytest.mark.jax_hosts(processes=2, devices=2)
@pytest.mark.parametrize("text", ["a b::[c]"])
def test_passes(text, word, tmp_path):
    import jax
    from jax.experimental import multihost_utils

    import jaxmpi

    assert (jax.process_count(), jax.device_count(), word) == (2, 4, "given")
    (tmp_path / str(jax.process_index())).touch()
    multihost_utils.sync_global_devices("written")
    assert len(list(tmp_path.iterdir())) == 2
    assert jaxmpi.info()["backend"] == "mpi"


def fail_on_rank_1():
    import jax
    from jax.experimental import multihost_utils

    print("printed by", jax.process_index())
    assert jax.process_index() + 10 == 10, "only here"
    multihost_utils.sync_global_devices("never")


@pytest.mark.jax_hosts(2)
def test_fails():
    fail_on_rank_1()


@pytest.mark.jax_hosts(2)
@pytest.mark.xfail(raises=AssertionError, strict=True, reason="known")
def test_xfails():
    fail_on_rank_1()


class Classic(unittest.TestCase):
    @pytest.mark.jax_hosts(2)
    def test_skips(self):
        self.skipTest("not today")


@pytest.mark.jax_hosts(0)
def test_misused():
    pass


@pytest.mark.jax_hosts(2)
def test_hangs():
    time.sleep(1000)
