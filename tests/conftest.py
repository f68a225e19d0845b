import shutil
import subprocess

import pytest

import jobs
from rig import rig


@pytest.fixture(params=jobs.each("mpich5", "openmpi5"))
def under(request):
    """The name of each MPI that PyPI has."""
    return jobs.mpi(request.param).name


@pytest.fixture(scope="session")
def namespaces():
    command = ["unshare", "--mount", "--net", "--uts", "ip", "link"]
    if not (
        shutil.which("unshare") and subprocess.run(command, capture_output=True).returncode == 0
    ):
        jobs.missing("iproute2, or the right to make namespaces")


@pytest.fixture(scope="session")
def cluster(namespaces, tmp_path_factory):
    with rig(tmp_path_factory.mktemp("rig"), 3) as made:
        yield made
