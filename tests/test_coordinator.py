"""Where the coordinator listens, and whom it admits."""

import re
import sys

import pytest

import jobs
import srun
from jaxmpi._jax.private import releases
from jaxmpi._runtime import credentials
from jobs import SUM, python

pytestmark = pytest.mark.slow

WAITS = """
    import procfs, subprocess
    jax.distributed.initialize(); check_sum()
    address = jax._src.distributed.global_state.coordinator_address
    port = address.partition(":")[2]
    listening = subprocess.check_output(["ss", "-Hltn", f"sport = :{port}"], text=True)
    def mode_if_secret(path):
        if path.is_file() and path.stat().st_size < 9999 and b"-----BEGIN" in path.read_bytes():
            return oct(path.stat().st_mode)
    secrets = list(filter(None, procfs.read_each("self/fd/*", mode_if_secret).values()))
    print("ready at", address)
    while not os.path.exists(os.environ["GO_ON"]): time.sleep(0.05)
    check_sum(); report(listening=listening.split()[3::5], secrets=secrets)
"""
STRANGER = """
import sys
from jax._src.lib import _jax
_jax.get_distributed_runtime_client(sys.argv[1], 1, init_timeout=2).connect()
"""


def start(cluster, launcher, tmp_path, env=()):
    command, env = python(WAITS), {"GO_ON": tmp_path / "go", **dict(env)}
    if jobs.GLOO.items() <= env.items():  # It needs a host name that resolves.
        rename = 'hostname $(hostname -I | cut -d" " -f1); exec "$@"'
        command = ["unshare", "--uts", "sh", "-c", rename, "sh", *command]
    if launcher == "srun":
        command = srun.in_disguise(command, 3)
        env["JAXMPI_LIBRARY"] = jobs.mpi().library  # Python's own MPI may be another.
        env["OVERRIDES"] = "SLURM_STEP_NODELIST=" + ",".join(cluster.hosts[:2])
    running = cluster.start(command, [0, 0, 1], env)
    return running, re.search(r"ready at (\S+)", running.await_output("ready at", 3))[1]


@pytest.mark.parametrize(
    ("launcher", "backend"), [("mpiexec", "mpi"), ("srun", "mpi"), ("srun", "gloo")]
)
def test_it_listens_only_where_the_ranks_reach_it(cluster, tmp_path, launcher, backend):
    running, address = start(cluster, launcher, tmp_path, jobs.GLOO if backend == "gloo" else {})
    (tmp_path / "go").touch()
    result = running.finish()
    (place,) = result.succeeded(3, backend)[0]["listening"]
    assert launcher != "srun" or int(address.partition(":")[2]) >= 61440
    assert re.sub(r"\[::ffff:(.*)\]", r"\1", place) == address
    assert (address.partition(":")[0], result.err) == (cluster.hosts[0], "")


@pytest.mark.per_jax
@jobs.needs(releases.CREDENTIALS)
@pytest.mark.parametrize("launcher", ["mpiexec", "srun"])
def test_a_stranger_is_refused_and_the_job_goes_on(cluster, tmp_path, launcher):
    running, address = start(cluster, launcher, tmp_path)
    stranger = cluster.on(2, [sys.executable, "-c", STRANGER, address]).finish()
    (tmp_path / "go").touch()
    stranger.failed("DEADLINE_EXCEEDED")
    assert [report["secrets"] for report in running.finish().succeeded(3)] == [["0o100400"] * 2] * 3


@pytest.mark.per_jax
@jobs.needs(releases.CREDENTIALS)
def test_the_users_own_credentials_or_none(tmp_path):
    code = f"""
        from jaxmpi._runtime import credentials
        credentials.share = None
        {SUM}
    """
    jobs.job(code, env={"JAXMPI_TUNE": "credentials=off"}).succeeded(2)
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    for path, text in zip((key, certificate), credentials.make(), strict=True):
        path.write_text(text)
    env = {"JAX_MTLS_KEY_FILE": key, "JAX_MTLS_PEER_URI_PREFIX": credentials.NAME_PREFIX}
    env |= {"JAX_MTLS_CERT_FILE": certificate, "JAX_MTLS_CA_FILE": certificate}
    jobs.job(code, env=env).succeeded(2)


def test_nodes_that_find_different_addresses_settle_on_one(cluster):
    code = """
        from jaxmpi._bootstrap import coordinator
        if RANK == 1: coordinator._first_reached = lambda **_: "10.88.0.1"  # No other reaches it.
        jax.distributed.initialize()
        report(address=jax._src.distributed.global_state.coordinator_address.split(":")[0])
    """
    reports = cluster.run(python(code), [0, 1, 2]).succeeded(3)
    assert {report["address"] for report in reports} == {cluster.hosts[0]}


@pytest.mark.parametrize("port", [None, 5555])
def test_under_srun_rank_0_may_be_on_any_host(cluster, port):
    env = {"SLURM_STEP_NODELIST": ",".join(cluster.hosts), "JAX_COORDINATOR_PORT": port}
    env["SLURM_DISTRIBUTION"] = port and "arbitrary"
    code = "jax.distributed.initialize(initialization_timeout=20); report(); RANK == 2 and 1 / 0"
    tasks = [
        cluster.on(place, python(code + "; time.sleep(60)"), srun.variables(rank, 3) | env)
        for rank, place in enumerate([2, 0, 1])
    ]
    results = [task.finish(40) for task in tasks]
    assert [result.status for result in results] == [1, 1, 1], results
    assert results[2].reports[0]["size"] == 3
