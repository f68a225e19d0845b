"""The marker, in a project of a user's."""

import sys
from xml.etree import ElementTree

import pytest

import jobs

CONFTEST = """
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
"""
TESTS = """
import sys, time, unittest
import pytest

def test_unmarked_pays_nothing(word):
    assert "jax" not in sys.modules and "jaxmpi._native" not in sys.modules

@pytest.mark.jax_hosts(processes=2, devices=2)
@pytest.mark.parametrize("text", ["a b::[c]"])
def test_passes(text, word, tmp_path):
    import jax, jaxmpi
    from jax.experimental import multihost_utils
    assert (jax.process_count(), jax.device_count(), word) == (2, 4, "given")
    (tmp_path / str(jax.process_index())).touch()
    multihost_utils.sync_global_devices("written")
    assert len(list(tmp_path.iterdir())) == 2 and jaxmpi.info()["backend"] == "mpi"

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
"""


def run_pytest(folder, *arguments):
    (folder / "conftest.py").write_text(CONFTEST)
    (folder / "test_user.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-Werror", "--word=given", "--junitxml=out.xml"]
    result = jobs.run([*command, *arguments], cwd=folder)
    cases = ElementTree.parse(folder / "out.xml").iter("testcase")
    return result, {
        case.get("name").partition("[")[0]: [each.tag for each in case] for case in cases
    }


@pytest.mark.slow
def test_outcomes(tmp_path):
    result, outcomes = run_pytest(tmp_path, "-k", "not hangs")
    assert outcomes == {
        "test_unmarked_pays_nothing": [],
        "test_passes": [],
        "test_fails": ["failure"],
        "test_xfails": ["skipped"],
        "test_skips": ["skipped"],
        "test_misused": ["failure"],
    }, result
    result.failed("rank 1: AssertionError: only here", "assert (1 + 10) == 10", "printed by 1")
    result.failed("stdout of rank 1", "positive whole numbers", "1 xfailed")


@pytest.mark.slow
def test_under_xdist(tmp_path):
    result, outcomes = run_pytest(tmp_path, "-n", "1", "test_user.py::test_passes")
    assert (result.status, outcomes) == (0, {"test_passes": []}), result


@pytest.mark.slow
def test_a_hung_test_is_ended_and_shows_where(tmp_path):
    result, _ = run_pytest(tmp_path, "-k", "hangs", "-o", "jax_hosts_timeout=8")
    result.failed("ended after 8 s", "ranks [0, 1] did not finish", "in test_hangs")


@pytest.mark.jax_hosts(2, devices=2)
def test_in_our_own_suite():
    import jax

    import jaxmpi
    from programs import common

    common.check_sum()
    assert (jax.device_count(), jaxmpi.info()["backend"]) == (4, "mpi")
