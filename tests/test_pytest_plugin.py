"""The marker, in a project of a user's."""

import shutil
import sys
from xml.etree import ElementTree

import pytest

import jobs

PROJECT = jobs.PROGRAMS / "pytest_plugin"


def run_pytest(folder, *arguments):
    shutil.copy(PROJECT / "users_conftest.py", folder / "conftest.py")
    shutil.copy(PROJECT / "users_tests.py", folder / "test_user.py")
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
