"""What code for accelerators uses: pbroadcast, ragged_all_to_all, and device_put between ranks."""

import numpy as np
import pytest

import jobs
from jaxmpi._jax.private import releases
from jobs import MPI_ONLY, job, python, slow

TWO_DEVICES = {"JAX_NUM_CPU_DEVICES": 2}
EXCHANGE = """
    jax.distributed.initialize()
    # Each device swaps one of its two rows with each.
    count = jax.device_count()
    tables = np.array([[range(count), [1] * count, [i] * count, [1] * count] for i in range(count)])
    {change}
    exchange = jitted(lambda v: lax.ragged_all_to_all(v[0][0], v[0][0], *v[1][0], axis_name="i"))
    arguments = spread(rows(2)), spread(tables.astype("i4"))
"""


@pytest.mark.per_jax
def test_random_cases_agree_with_numpy():
    job(["operations.py", 0, 6], 3, TWO_DEVICES).succeeded(3)


@pytest.mark.slow
def test_random_cases_between_nodes(cluster):
    result = cluster.run(python(["operations.py", 6, 14]), [0, 1, 0], TWO_DEVICES)
    assert all(report["traffic"]["mpi"]["bytes"] for report in result.succeeded(3))


@pytest.mark.slow
@pytest.mark.jax_hosts(3, devices=2)
def test_random_cases_under_the_marker(monkeypatch):
    monkeypatch.syspath_prepend(jobs.PROGRAMS)
    import operations

    import jaxmpi

    for case in (operations.broadcast, operations.ragged, operations.transfer):
        for seed in (14, 15):
            case(np.random.default_rng(seed), "float32")
    assert jaxmpi.info()["backend"] == "mpi"


@pytest.mark.per_jax
@pytest.mark.parametrize("env", [{}, slow(MPI_ONLY)], ids=["shm", "mpi"])
def test_they_work_with_the_rest_of_jax(env):
    result = job(["operations_in_use.py"], 2, TWO_DEVICES | env)
    result.succeeded(2)
    assert "Warning" not in result.err


@pytest.mark.parametrize(
    ("ranks", "change", "phrase"),
    [
        (2, "tables[0, 2, 1] = 2", "on rank 0, output_offsets[1] is 2 and send_sizes[1] is 1"),
        slow(2, "tables[1, 3, 0] = 0", "recv_sizes[0] is 0 here, but send_sizes[1] is 1 on rank 0"),
        slow(1, "tables[0, 2, 0] = 2", "1 rows go from row 0 of 2 to row 2 of 2"),
    ],
)
def test_a_piece_that_does_not_fit_is_an_error(ranks, change, phrase):
    code = EXCHANGE.format(change=change) + "    exchange(arguments).block_until_ready(); report()"
    result = job(code, ranks, timeout=30)
    result.failed(phrase)
    assert len(result.reports) < ranks


@pytest.mark.slow
def test_a_serialized_exchange_runs_over_mpi_and_nowhere_else(tmp_path):
    start = EXCHANGE.format(change="import pickle, jax.experimental.serialize_executable as se")
    start += f"    path = f'{tmp_path}/{{RANK}}'\n"
    save = "    pickle.dump(se.serialize(exchange.lower(arguments).compile()), open(path, 'wb'))\n"
    load = "    loaded = se.deserialize_and_load(*pickle.load(open(path, 'rb')))\n"
    load += "    check(loaded(arguments), rows(2).T.ravel()); report()"
    job(start + save + load).succeeded(2)
    job(start + save + load, env={"JAXMPI_REWRITE": 0}).succeeded(2)
    job(start + load, env=jobs.GLOO).failed("Load it in a job over MPI")


@pytest.mark.per_jax
@jobs.needs(releases.TRANSFERS)
@pytest.mark.parametrize(("ranks", "env"), [(3, {}), slow(2, MPI_ONLY), slow(5, {})])
def test_a_transfer_between_different_ends_is_jaxs_own_error(ranks, env):
    code = """
        import pytest, jaxmpi._runtime.job
        jaxmpi._runtime.job.LONG_WAIT_SECONDS = 0.2
        jax.distributed.initialize()
        devices, x = jax.devices(), rows(3)
        everywhere = jax.NamedSharding(spread(x).sharding.mesh, P())
        own, whole = jax.device_put(x, devices[RANK]), jax.device_put(x, everywhere)
        neighbour = devices[(RANK + 1) % len(devices)]
        for source, target in [(own, everywhere), (whole, neighbour), (own, neighbour)]:
            with pytest.raises(ValueError, match="passed device_put different devices"):
                jax.device_put(source, target)
            check_sum()
            first = jax.device_put(whole, devices[0])
            check(jax.device_put(first, everywhere), x)
        report()
    """
    job(code, ranks, env).succeeded(ranks)


@pytest.mark.slow
@pytest.mark.per_jax
@jobs.needs(releases.Releases(first="0.12.0"))
@pytest.mark.parametrize(("ranks", "source"), [(2, "2"), (2, "-1"), (2, "RANK"), (1, "1")])
def test_a_traced_source_that_is_out_of_range_is_an_error(ranks, source):
    code = f"""
        jax.distributed.initialize()
        broadcast = jitted(lambda v: lax.pbroadcast(v[0], "i", v[1][0]))
        sources = np.full(jax.device_count(), {source}, "i4")
        broadcast((spread(rows(3)), spread(sources))).block_until_ready(); report()
    """
    result = job(code, ranks, timeout=30)
    result.failed("pbroadcast has a source that is out of range", f"from 0 to {ranks - 1}")
    assert not result.reports


@pytest.mark.slow
@jobs.needs(releases.TRANSFERS)
def test_resharding_between_processes_makes_no_whole_copy():
    code = """
        import resource
        from jax.sharding import Mesh, NamedSharding
        jax.distributed.initialize()
        source = NamedSharding(Mesh(jax.devices()[:2], "i"), P("i"))
        target = NamedSharding(Mesh(jax.devices()[2:], "i"), P(None, "i"))
        def cut(side):
            count = lambda: lax.iota("i4", side * side).reshape(side, side)
            x = jax.jit(count, out_shardings=source)().block_until_ready()
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            y = jax.device_put(x, target).block_until_ready()
            grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
            check(y, np.arange(side * side, dtype="i4").reshape(side, side)) if RANK > 1 else None
            return grown >> 10
        cut(4)
        report(grown=cut(8192))
    """
    grown = [report["grown"] for report in job(code, 4).succeeded(4)]
    # A shard is 128 MiB. On a busy machine, the rounds' buffers have added up to 53 MiB.
    assert max(grown[:2]) < 100, grown
    assert max(grown[2:]) < 128 + 100, grown
