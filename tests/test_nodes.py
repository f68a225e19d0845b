"""Jobs on several nodes."""

import json
import sys

import pytest

import jobs
from jaxmpi._jax.private import releases
from jaxmpi._runtime import tuning
from jobs import SUM, python, slow


@pytest.mark.parametrize(
    ("places", "devices"),
    [
        pytest.param([0, 1, 0, 1], 1, marks=[pytest.mark.slow, pytest.mark.per_jax]),
        slow([1, 0, 0, 0], 1),
        slow([0, 1], 2),
        ([2, 0, 1, 2], 1),
    ],
    ids=["2+2 interleaved", "1+3", "2 devices each", "3 nodes"],
)
def test_values_across_nodes(cluster, places, devices):
    checks = ["collectives", "extremes", "groups", "many_arrays", "mesh"]
    reports = cluster.run(python(["values.py", devices, *checks]), places).succeeded(len(places))
    for place, report in zip(places, reports, strict=True):
        assert report["slices"] == len(set(places))
        assert report["traffic"]["mpi"]["bytes"] > 0
        alone = places.count(place) * devices == 1
        assert (report["traffic"]["shared_memory"]["bytes"] == 0) == alone


@pytest.mark.slow
@pytest.mark.per_jax
def test_what_a_node_sends_does_not_grow_with_its_ranks_or_the_arrays(cluster):
    sent = cluster.run(python(["on_the_wire.py"]), [0, 0, 0, 1, 1, 1, 2, 2, 2]).succeeded(9)[0]
    assert sent["all-to-all"]["packets"] <= 8
    assert sent["100 arrays"]["packets"] <= 16 or not jobs.has(releases.COMBINER)
    assert sent["16 MiB"]["bytes"] == pytest.approx((16 << 20) * 4 / 3, rel=0.05)


@pytest.mark.slow
def test_every_value_of_every_knob_on_uneven_nodes(cluster):
    result = cluster.run(python(["knobs.py"]), [0, 0, 0, 1, 2, 2], timeout=600)
    assert all(len(report["tried"]) > 2 * len(tuning.KNOBS) for report in result.succeeded(6))


@pytest.mark.slow
@pytest.mark.parametrize("end", ["least", "most"])
def test_the_knobs_that_only_jax_reaches_on_uneven_nodes(cluster, end):
    names = ["huge_pages", "spare_buffers", "node_fusion_bytes", "network_fusion_bytes"]
    names += ["bucket_bytes", "large_buffer_bytes", "extra_threads"]
    knobs = map(tuning.KNOBS.get, names)
    env = {"JAXMPI_TUNE": ",".join(f"{k.name}={k.show(getattr(k, end))}" for k in knobs)}
    command = python(["values.py", 1, "many_arrays", "pool_threads"])
    cluster.run(command, [0, 0, 0, 1, 2, 2], env).succeeded(6)


@pytest.mark.slow
def test_one_rank_of_a_node_looks_for_the_coordinator_and_tries_again(cluster):
    reports = cluster.run(python(["nodes/second_try.py"]), [0, 0, 1, 1]).succeeded(4)
    # The coordinator's own node need not look.
    assert [report["tried"] for report in reports] == [False, False, True, False]


@pytest.mark.slow
def test_a_proxy_and_a_coordinator_on_another_rank(cluster):
    code = SUM.replace("initialize()", "initialize(process_id=1 - RANK)")
    cluster.run(python(code), [0, 1], {"http_proxy": "http://127.0.0.1:9"}, timeout=30).succeeded(2)


@pytest.mark.slow
def test_a_rank_that_leaves_is_noticed_from_another_node(cluster):
    code = "jax.distributed.initialize(); check_sum(); RANK == 1 or check_sum()"
    cluster.run(python(code), [0, 1, 2], timeout=30).failed("rank 1 has finished its script")


@pytest.mark.slow
def test_a_cut_link_is_blamed_on_the_side_that_went_silent(cluster):
    running = cluster.start(python(["nodes/endless_sums.py"]), [0, 1, 2])
    running.await_output("ready", 3)
    cluster.set_link(2, "down")
    try:
        running.await_output("went silent", 1, stream=1)
    finally:
        cluster.set_link(2, "up")  # Or mpiexec could not end what runs there.
    assert "rank 2 went silent" in running.finish().err.partition("jaxmpi:")[2].partition("\n")[0]


@pytest.mark.slow
def test_doctor_shows_a_fabric_that_fell_back_to_tcp(cluster, tmp_path):
    (tmp_path / "mlx5_0").touch()
    code = (
        "import jaxmpi._tools.cli, jaxmpi._tools.cli.doctor.traps as traps; "
        f"traps.FABRICS = ['{tmp_path}/*']; jaxmpi._tools.cli.main(['doctor', '--json'])"
    )
    result = cluster.run([sys.executable, "-c", code], [0, 0, 1])
    found = json.loads(result.out)
    assert found["ok"]
    (line,) = found["facts"]["network"]
    assert "rank 2 on node1: latency" in line
    assert "over TCP/IP" in line
    assert "(mlx5_0), but MPI uses TCP" in found["warnings"][0]
