"""JAXMPI_TUNE, and the tricks that it turns off. test_nodes.py tries every value on a cluster."""

import json
import re

import pytest

import jaxmpi
import jobs
from jaxmpi._jax.private import releases
from jaxmpi._runtime import tuning
from jaxmpi._runtime.resources import cores
from jobs import MPI_ONLY, SUM, job

ALL_OFF = (
    "fusion=off,huge_pages=off,spare_buffers=off,device_put_digests=off,direct_reads=off,"
    "streaming_stores=off,vectors=portable,library_all_reduce=off,extra_threads=2,"
    "depth_first=off,narrow_bfloat16=off,"
    "share_thread_pools=off,share_cache=off,fold_transposes=off,scatter_sums=off,overlap=off,"
    "sharded_operations=off"
)


@pytest.mark.parametrize(
    ("text", "knob", "value"),
    [
        (" Direct-Reads = OFF , ", "direct_reads", "off"),
        ("fusion=no", "fusion", "off"),
        ("streaming_stores=1", "streaming_stores", "on"),
        ("window=3,window=3", "window", "3"),
        ("tree_bytes=1.5 KiB", "tree_bytes", "1536"),
        ("tree_bytes=2048", "tree_bytes", "2K"),
        ("spare_buffers=2gb", "spare_buffers", "2G"),
        ("spare_buffers=1.2G", "spare_buffers", "1288490188"),
        ("fusion=off overlap = off", "overlap", "off"),
        ("tree_bytes=2 K  window=3;fusion=off", "window", "3"),
        ("spare_buffers=off", "spare_buffers", "0"),
    ],
)
def test_knobs_are_read_as_people_type_them(monkeypatch, text, knob, value):
    monkeypatch.setenv("JAXMPI_TUNE", text)
    assert tuning.in_effect()[knob] == value


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("windw=3", "the nearest is window.*direct_reads, streaming_stores"),
        ("=3", "no knob ''"),
        ("window", "no value.*1 to 1024"),
        ("window=", "a number from 1 to 1024"),
        ("window=off", "a number from 1 to 1024"),
        ("window=1K", "a number from 1 to 1024"),
        ("window=3 senders", "a number from 1 to 1024"),
        ("window=3,window=4", "sets window twice"),
        ("tree_bytes=-1", "bytes from 0 to 1G"),
        ("tree_bytes=0.5", "bytes from 0 to 1G"),
        ("tree_bytes=" + "9" * 5000, "bytes from 0 to 1G"),
        ("network_all_to_all=ring", "one of auto, pairwise, packed, bruck"),
        ("network_all_reduce=library,library_all_reduce=off", "Drop one"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_name_or_value_is_an_error_with_the_choices(monkeypatch, text, phrase):
    monkeypatch.setenv("JAXMPI_TUNE", text)
    with pytest.raises(jaxmpi.Error, match=phrase):
        tuning.for_native()


def test_the_manual_gives_each_fast_paths_gain():
    page = (jobs.ROOT / "docs" / "performance.md").read_text()
    assert set(re.findall(r"(\w+)=", ALL_OFF)) - {"extra_threads"} <= set(
        re.findall(r"(?m)^\| `(\w+)`", page)
    )


@pytest.mark.slow
def test_doctor_lists_the_knobs_and_finds_a_bad_one():
    result = jobs.jaxmpi("doctor", "--json", env={"JAXMPI_TUNE": "window=3,vectors=portable"})
    facts = json.loads(result.out)["facts"]
    assert [line.partition("=")[0] for line in facts["tuning"]] == list(tuning.KNOBS)
    assert any(re.fullmatch("window=3 .*the default is 12", line) for line in facts["tuning"])
    assert facts["kernels"] in ("portable", "neon")
    jobs.jaxmpi("doctor", env={"JAXMPI_TUNE": "window=0"}).failed("cannot set window")


@pytest.mark.slow
def test_ranks_must_be_tuned_alike():
    code = "os.environ['JAXMPI_TUNE'] = 'window=3' * RANK; " + SUM
    job(code).failed("window in JAXMPI_TUNE must be the same on every rank")


@pytest.mark.per_jax
@pytest.mark.parametrize(
    ("env", "is_on"),
    [({}, True), (MPI_ONLY, True), ({"JAXMPI_TUNE": ALL_OFF}, False)],
    ids=["shm", "mpi", "off"],
)
@pytest.mark.slow
def test_the_tricks_save_calls_and_memory(env, is_on):
    for report in job(["frugal.py"], env=env).succeeded(2):
        assert report["calls"] == (1 if is_on and jobs.has(releases.COMBINER) else 40)
        assert (report["peak"] < 1) == is_on
        if report["rank"] or jobs.has(releases.REFUSES_EVERYWHERE):
            assert report["refused"] == ["last element", "uncommitted", "bfloat16", "in a thread"]
        assert ("hg" in report["flags"]) == is_on
        assert 200 < report["kept"] < 280 if is_on else report["kept"] < 40


@pytest.mark.slow
def test_spare_buffers_are_for_the_node():
    reports = job(["frugal.py"], env={"JAXMPI_TUNE": "spare_buffers=200M"}).succeeded(2)
    assert 40 < sum(report["kept"] for report in reports) < 200


@pytest.mark.parametrize(
    ("allowed", "found"),
    [
        ({13}, [8, 12, 12]),
        ({14, 15}, [8, 12, 14]),
        ({13, 14}, [8, 12, -1]),
        ({9, 13}, [8, -1, -1]),
        (set(range(16)), [-1, -1, -1]),
    ],
)
def test_a_rank_finds_the_domains_that_hold_its_cores(tmp_path, allowed, found):
    widths = {
        "topology/core_siblings": 8,
        "node1/cpumap": 4,
        "cache/index0/shared_cpu_map": 1,
        "cache/index3/shared_cpu_map": 2,
    }
    for core in range(16):
        for name, width in widths.items():
            path = tmp_path / f"cpu{core}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"00000000,{((1 << width) - 1) << core // width * width:08x}\n")
    assert cores.domains(sum(1 << core for core in allowed), tmp_path) == found


@pytest.mark.parametrize("options", [[], ["--knobs"]], ids=str)
def test_doctor_shows_only_the_changed_knobs_unless_asked(options):
    env = {"JAXMPI_TUNE": "window=3", "JAXMPI_DISABLE": 1}  # That problem saves the time of a job.
    shown = re.findall(r"(?m)^.{16}(\w+)=", jobs.jaxmpi("doctor", *options, env=env).out)
    assert shown == (list(tuning.KNOBS) if options else ["window"])
