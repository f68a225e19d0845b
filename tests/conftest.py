import functools
import os
import shutil
import subprocess
import tempfile
import types

import pytest

import jobs
from rig import rig


@pytest.fixture(params=jobs.each("mpich5", "openmpi5"))
def under(request):
    """The name of each MPI that PyPI has."""
    return jobs.mpi(request.param).name


@pytest.fixture
def script(tmp_path):
    def write(code):
        (tmp_path / "my script.py").write_text("from common import *\n" + code)
        return tmp_path / "my script.py"

    return write


@functools.cache
def may_make_namespaces():
    command = ["unshare", "--mount", "--net", "--uts", "ip", "link"]
    return shutil.which("unshare") and subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def namespaces():
    if not may_make_namespaces():
        jobs.missing("iproute2, or the right to make namespaces")


@pytest.fixture
def own_dev_shm():
    """A command's prefix, and what it leaves there. Without namespaces, that is not looked at."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        script = f'mount --bind {folder} /dev/shm && exec "$@"'
        is_possible = may_make_namespaces() or os.environ.get("CI")
        command = ["unshare", "--mount", "sh", "-c", script, "sh"] if is_possible else []
        yield types.SimpleNamespace(command=command, files=lambda: os.listdir(folder))


@pytest.fixture(scope="session")
def cluster(namespaces, tmp_path_factory):
    with rig(tmp_path_factory.mktemp("rig"), 3) as made:
        yield made


# CI has no time for these. It also leaves out slow cases that repeat under Open MPI.
EXHAUSTIVE = (
    "test_100_000_collectives_and_thousands_of_groups_take_little_memory[mpi]",
    "test_a_stripped_jaxlib_runs_everything[['operations.py'",
    "test_a_stripped_jaxlib_runs_everything[['values.py', 1]",
    "test_an_older_jax_runs_as_it_did_and_learns_why_not_over_mpi[0.4",
    "test_bench_times_whole_programs",
    "test_every_value_of_every_knob_on_uneven_nodes",
    "test_messages_past_2_gib[shm]",
    "test_no_run_is_taken_for_another_however_many_there_have_been",
    "test_one_node_uses_shared_memory_alone[openmpi5",
    "test_rewrites_of_random_programs_equal_numpy[(20",
    "test_threads_on_nodes_of_several_ranks",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_repeated = item.get_closest_marker("slow") and item.get_closest_marker("matrix")
        if item.name.startswith(EXHAUSTIVE) or (is_repeated and "openmpi5" in item.name):
            item.add_marker("exhaustive")
