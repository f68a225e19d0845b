"""Living with child processes, mpi4py and mpi4jax."""

import importlib.util

import pytest

import jobs
from jobs import SUM, job, slow

IMPORT = "from mpi4py import MPI"
USE = "assert MPI.COMM_WORLD.allreduce(1) == 2; check_sum(); report()"
INITIALIZE = "jax.distributed.initialize()"


def with_mpi4py(code, under="mpich5", **env):
    """mpi4py would look in Python's own environment, which has only one of the MPIs."""
    library = {"MPI4PY_LIBMPI": jobs.mpi(under).library}
    return job(code, env={"JAXMPI_SHARED_MEMORY": "0", **library, **env}, under=under)


@pytest.mark.parametrize(
    "start",
    [
        slow(f"{IMPORT}; {INITIALIZE}"),
        f"del os.environ['MPI4PY_LIBMPI']; {INITIALIZE}; {IMPORT}",
        slow(f"jax.distributed.initialize(cluster_detection_method='mpi4py'); {IMPORT}"),
    ],
)
def test_mpi4py_shares_the_one_mpi(under, start):
    result = with_mpi4py(f"{start}; {USE}", under)
    result.succeeded(2)
    assert result.err == ""


@pytest.mark.slow
def test_our_messages_never_match_the_scripts_own():
    with_mpi4py(["neighbours/own_messages.py"]).succeeded(2)


@pytest.mark.slow
def test_thread_levels():
    code = "import mpi4py; mpi4py.rc.thread_level = {!r}; " + f"{IMPORT}; "
    code += "jax.config.update('jax_num_cpu_devices', 2); " + SUM
    with_mpi4py(code.format("serialized")).succeeded(2)
    with_mpi4py(code.format("funneled")).failed(
        "MPI_THREAD_FUNNELED", "needs MPI_THREAD_SERIALIZED"
    )


@pytest.mark.slow
@pytest.mark.parametrize("first", [True, False])
def test_mpi4jax(first):
    if not importlib.util.find_spec("mpi4jax"):
        jobs.missing("mpi4jax")
    start = [f"import mpi4jax; {IMPORT}", INITIALIZE][:: 1 if first else -1]
    use = f"assert mpi4jax.allreduce(jax.numpy.ones(()), MPI.SUM) == 2; {USE}"
    with_mpi4py("; ".join([*start, use])).succeeded(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "arguments"), [(IMPORT, ""), ("pass", "cluster_detection_method='mpi4py'")]
)
def test_with_mpi4py_a_failure_before_initialize_ends_the_job(under, first, arguments):
    code = f"{first}; assert RANK == 0, 'too early'; jax.distributed.initialize({arguments})"
    with_mpi4py(code, under).failed("too early")


def test_children_do_no_harm(under):
    job(["neighbours/children.py"], under=under).succeeded(2)


@pytest.mark.slow
def test_explicit_shutdown_on_one_rank_and_collectives_at_exit():
    job(f"{SUM}; RANK or jax.distributed.shutdown()").succeeded(2)
    job(
        f"import atexit; atexit.register(report); atexit.register(check_sum); {INITIALIZE}"
    ).succeeded(2)
