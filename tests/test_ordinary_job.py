"""Many questions about one job, in which nothing goes wrong."""

import os
import socket

import pytest

import jobs
from jaxmpi._jax import changes
from jaxmpi._jax.private import releases

pytestmark = pytest.mark.per_jax


@pytest.fixture(scope="module")
def proxy():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{refusing.getsockname()[1]}"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module", params=jobs.each(*jobs.NAMES))
def result(request, proxy, cache):
    env = dict.fromkeys(["http_proxy", "https_proxy", "HTTPS_PROXY"], proxy) | {
        "no_proxy": "*.x",
        "JAXMPI_TIMOUT": "5",
        "JAXMPI_VERBOSE": "ON",
        "MPITRAMPOLINE_VERBOSE": "1",
        **jobs.caching_in(cache),
    }
    return jobs.job(["ordinary.py"], env=env, under=request.param, timeout=60)


@pytest.fixture
def reports(result):
    return result.succeeded(2)


def test_every_change_to_the_process_is_in_the_table(reports):
    listed = {name for change in changes.ALL for name in change.names}
    for report in reports:
        assert {"os._exit", "SystemExit.code", "SIGTERM", "no_grpc_proxy"} < set(report["changed"])
        assert set(report["changed"]) <= listed


def test_only_one_rank_reads_jaxlibs_symbol_table(reports):
    assert [report["read_symbols"] for report in reports] == [True, False]


def test_the_scripts_signal_handlers_survive(reports):
    for report in reports:
        assert report["heard"] == ["SIGALRM", "SIGHUP", "SIGINT", "SIGUSR1", "SIGUSR2"]


def test_the_compilation_cache_holds_only_the_scripts_programs(reports, cache):
    names = {path.name.partition("-")[0] for path in cache.iterdir()}
    assert names & {"jit__lambda", "jit__lambda_"}
    assert "jit_neg" not in names


def test_a_misspelt_setting_is_warned_of_once(result):
    warning = "JAXMPI_TIMOUT is no setting and is ignored. The nearest is JAXMPI_TIMEOUT."
    assert result.err.count(warning) == 1


def test_verbose_explains_each_decision(result):
    for phrase in ("started by", "found beside", "coordinator: 127.0.0.1", "collectives: mpi, as"):
        assert phrase in result.err
    assert ("jaxlib: attached" in result.err) != jobs.has(releases.REWRITES)


def test_the_trampoline_starts_late(result):
    before, _, after = result.err.partition("imported")
    assert "Initialization complete" not in before
    assert "Initialization complete" in after


def test_a_dead_proxy_is_bypassed_but_kept(result, reports, proxy):
    names = ["http_proxy", "https_proxy", "HTTPS_PROXY", "no_proxy"]
    assert [reports[0]["environ"][name] for name in names] == [proxy, proxy, proxy, "*.x"]
    assert "detected proxy" not in result.err


def test_the_coordinator_listens_on_loopback_only(reports):
    (address,) = reports[0]["listening"]
    assert address[:-5].endswith("0100007F")


@jobs.needs(releases.NAMED_THREADS)
def test_xla_gets_its_share_of_the_cores_and_keeps_the_binding(reports):
    for report in reports:
        assert report["keeps_binding"]
        assert report["threads"] == max(1, report["cores"] // 2)


def test_shared_memory_is_private_and_nameless(reports):
    for report in reports:
        assert report["files"] == [["/memfd:jaxmpi (deleted)", 0o600]]


def test_xlas_large_buffers_ask_for_huge_pages(reports):
    if not os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
        pytest.skip("this kernel has no huge pages")
    assert all("hg" in report["flags"] for report in reports)


def test_xlas_large_buffers_are_reused_from_run_to_run(reports):
    # Fresh blocks would take at least one fault for each of their 800 huge pages.
    assert all(report["faults"] < 400 for report in reports)
