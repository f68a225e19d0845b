"""Where the coordinator listens, and whom it admits."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import jobs
import srun
from jaxmpi._jax.private import releases
from jobs import SUM, python

pytestmark = pytest.mark.slow

WAITS = ["coordinator/waits.py"]
NOBODY = 65534


def is_refused(cluster, node, address, user=NOBODY):
    result = cluster.on(node, python(["coordinator/stranger.py", address, user])).finish()
    assert re.search("DEADLINE_EXCEEDED|UNAVAILABLE", result.err), result
    assert re.match(
        r"cannot get the key|the coordinator at \S+ wants a key|no coordinator answered", result.out
    ), result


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
def test_with_a_key_from_mpi_even_its_own_user_is_refused(cluster, tmp_path):
    running, address = start(cluster, "mpiexec", tmp_path)
    is_refused(cluster, 0, address, user=0)
    (tmp_path / "go").touch()
    running.finish().succeeded(3)


@pytest.mark.per_jax
@pytest.mark.parametrize("how", ["srun", "explicit", "part"])
def test_another_user_is_refused_from_the_first_moment(cluster, tmp_path, how):
    address = f"{cluster.hosts[0]}:5001"
    program = ["coordinator/shares_a_secret.py", how, address]
    env = {"HOME": tmp_path, "JAX_COORDINATOR_PORT": 5001, "MPI4PY_LIBMPI": jobs.mpi().library}
    if how == "part":
        env |= {"JAXMPI_LIBRARY": jobs.mpi().library}
        processes = [cluster.start(python(program), [0, 1, 1], env)]
    else:
        env["SLURM_STEP_NODELIST"] = ",".join(cluster.hosts[:2])
        own = [srun.variables(at, 2) if how == "srun" else {"PMIX_RANK": at} for at in (0, 1)]
        processes = [cluster.on(at, python(program), own[at] | env) for at in (0, 1)]
    listens = "until ss -Hltn | grep -q :5001; do sleep 0.1; done"
    cluster.on(0, ["sh", "-c", listens]).finish(60)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: is_refused(cluster, node, address), (0, 2)))
    assert {path.stat().st_mode for path in tmp_path.glob(".jaxmpi-key-*")} == {0o100600}
    (tmp_path / "go").touch()
    results = [each.finish() for each in processes]
    assert [result.status for result in results] == [0] * len(processes), results
    assert not list(tmp_path.glob(".jaxmpi-key-*"))


def test_without_credentials_nodes_need_no_shared_folder(cluster):
    code = f"os.chdir('/proc'); jax.distributed.initialize('{cluster.hosts[0]}:5002', 2, RANK)"
    env = {"HOME": "/dev/shm", "JAXMPI_TUNE": "credentials=off"}
    pair = [cluster.on(at, python(code), env | {"PMIX_RANK": at}) for at in (0, 1)]
    assert [each.finish().status for each in pair] == [0, 0]


@pytest.mark.per_jax
@jobs.needs(releases.Releases(first="0.11.2"))
def test_the_users_own_certificates_take_the_gateways_place(tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=URI:spiffe://test/rank"
    assert jobs.run([*request.split(), "-keyout", key, "-out", certificate]).status == 0
    env = {"JAX_MTLS_KEY_FILE": key, "JAX_MTLS_PEER_URI_PREFIX": "spiffe://test/"}
    env |= {"JAX_MTLS_CERT_FILE": certificate, "JAX_MTLS_CA_FILE": certificate}
    jobs.job(SUM, env=env).succeeded(2)


def test_nodes_that_find_different_addresses_settle_on_one(cluster):
    reports = cluster.run(python(["coordinator/other_address.py"]), [0, 1, 2]).succeeded(3)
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
