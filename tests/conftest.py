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
