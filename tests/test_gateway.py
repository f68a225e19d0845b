"""The job's key, and what happens when the gateway or a rank stops answering."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

import jobs
import srun
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.private import releases
from jaxmpi._runtime.gateway import keys, process
from jobs import PROMISED_SECONDS, SUM, Running, python

KEY = " the user's own key: /@#%\N{LATIN SMALL LETTER E WITH ACUTE}\n"
NOBODY = 65534
MEET = ["gateway/meet.py"]


def test_a_short_key_is_refused_and_not_shown(monkeypatch):
    monkeypatch.setenv("JAXMPI_KEY", "  hunter2" + " " * 16)
    with pytest.raises(Error, match="JAXMPI_KEY is too short") as caught:
        settings.check_all()
    assert "hunter2" not in str(caught.value)
    assert settings.misspellings() == []


def test_too_few_open_files_are_named(monkeypatch):
    monkeypatch.setattr(process.resource, "getrlimit", lambda _: (1024, 4096))
    process.check_open_files(2000)
    with pytest.raises(Error, match=r"4096 processes needs 8208 open files.*ulimit -Hn"):
        process.check_open_files(4096)


def offered(tmp_path, text="0123456789abcdef" * 2):
    (tmp_path / ".jaxmpi-key-01").write_text(text)
    return {"files": [str(tmp_path / ".jaxmpi-key-01")]}


def test_an_empty_key_file_is_no_key(tmp_path):
    with pytest.raises(Error, match=r"holds no key.*JAXMPI_KEY"):
        keys._read("node:1", offered(tmp_path, ""))


def test_a_container_may_have_the_folder_under_another_name(tmp_path, monkeypatch):
    offered(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert keys._read("node:1", {"files": ["/elsewhere/.jaxmpi-key-01"]}).startswith("0123")


def test_root_takes_its_squashed_file_but_no_other_users(tmp_path):
    if os.geteuid():
        jobs.missing("root")
    offer = offered(tmp_path)
    os.chown(offer["files"][0], NOBODY, NOBODY)
    assert keys._read("node:1", offer).startswith("0123")
    os.chown(offer["files"][0], 1000, 1000)
    with pytest.raises(Error, match="belongs to another user"):
        keys._read("node:1", offer)


def on_two_nodes(cluster, port, folder, env):
    env = {"ADDRESS": f"{cluster.hosts[0]}:{port}", "JAXMPI_VERBOSE": 1} | env
    return [cluster.on(at, python([*MEET, folder]), env | {"PMIX_RANK": at}) for at in (0, 1)]


@pytest.mark.slow
def test_a_full_working_folder_leaves_the_key_to_the_home_folder(cluster, tmp_path):
    full = tmp_path / "full"
    full.mkdir()
    fill = f"mount -t tmpfs -o size=4k none {full}; head -c 4096 /dev/zero >{full}/data"
    env = {"ADDRESS": f"{cluster.hosts[0]}:5010", "HOME": tmp_path}
    # Process 0 can create a file there, but not write to it.
    waiting = cluster.on(0, python([*MEET, full, fill]), env | {"PMIX_RANK": 0})
    asking = cluster.on(1, python(["gateway/offered_folders.py", cluster.hosts[0]]))
    assert asking.finish().out == f"{tmp_path}\n"
    results = [cluster.on(1, python(MEET), env | {"PMIX_RANK": 1}).finish(), waiting.finish()]
    assert [result.status for result in results] == [0, 0], results
    assert list(tmp_path.glob(".jaxmpi-key-*")) == []


@pytest.mark.slow
def test_nodes_that_share_no_folder_are_told_of_the_key_and_start_with_it(cluster):
    folder, env = "/proc", {"HOME": "/dev/shm"}  # As in enroot's containers.
    waiting, refused = on_two_nodes(cluster, 5011, folder, env)
    result = refused.finish()
    result.failed("cannot write it to /proc", "does not see its files in /dev/shm", "JAXMPI_KEY=")
    assert "credentials" not in result.err
    waiting.process.kill()
    waiting.finish()

    results = [
        each.finish() for each in on_two_nodes(cluster, 5011, folder, env | {"JAXMPI_KEY": KEY})
    ]
    assert [result.status for result in results] == [0, 0], results
    assert not any("own key" in result.err + result.out for result in results)


@pytest.mark.slow
def test_a_wrong_or_missing_key_is_named_and_the_right_one_still_joins():
    env = {"ADDRESS": f"127.0.0.1:{jobs.free_port()}", "PMIX_RANK": 1}
    first = Running(python(MEET), env | {"PMIX_RANK": 0, "JAXMPI_KEY": KEY})
    wrong, missing = (Running(python(MEET), env | {"JAXMPI_KEY": key}) for key in ("x" * 16, None))
    wrong.finish().failed("does not have this process's JAXMPI_KEY")
    missing.finish().failed("JAXMPI_KEY is not set here")
    assert jobs.run(python(MEET), env | {"JAXMPI_KEY": KEY.strip()}).status == 0
    assert first.finish().status == 0


@pytest.mark.slow
def test_the_key_closes_a_coordinator_that_jax_has_found_by_itself():
    program = ["gateway/own_cluster.py", jobs.free_port()]
    pods = [Running(python(program), {"PMIX_RANK": at, "JAXMPI_KEY": KEY}) for at in (0, 1)]
    assert [each.finish().succeeded(1, "gloo")[0]["heard"] for each in pods] == ["", ""]


def gateway_of(running):
    """Its process id, once it serves."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        for pid in running.pids():
            files = jobs.procfs.read_each(f"{pid}/cmdline", Path.read_bytes).values()
            handles = jobs.procfs.read_each(f"{pid}/fd/*", os.readlink).values()
            is_serving = any(each.endswith("socket (deleted)") for each in handles)
            if is_serving and b"gateway/server.py" in b"".join(files):
                return pid
        time.sleep(0.05)
    pytest.fail(f"no gateway appeared: {running.finish(0.1)}")


HAS_HEARTBEAT_SETTING = jobs.needs(releases.Releases(first="0.7.0"))
RUNS = "jax.distributed.initialize({}); check_sum(); print('ready', os.getpid()); time.sleep(60)"
SHORT_HEARTBEAT = RUNS.format("heartbeat_timeout_seconds=4")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "number", "what"),
    [
        pytest.param(RUNS.format(""), signal.SIGKILL, "was killed", marks=pytest.mark.per_jax),
        pytest.param(SHORT_HEARTBEAT, signal.SIGSTOP, "been stopped", marks=HAS_HEARTBEAT_SETTING),
    ],
    ids=["killed", "stopped"],
)
def test_the_first_line_names_the_gateway_and_nothing_is_left(code, number, what):
    running = jobs.start(code)
    running.await_output("ready", 2)
    os.kill(gateway_of(running), number)
    result = running.finish(PROMISED_SECONDS)  # It fails if a process is left.
    line = result.err.partition("\n")[0]
    assert line.startswith("jaxmpi: the coordinator's gateway"), result
    assert (what in line, result.status) == (True, 1), result


@pytest.mark.slow
def test_a_gateway_that_is_killed_during_the_start_ends_the_step(cluster, tmp_path):
    (tmp_path / "scancel").write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/cancelled\n')
    (tmp_path / "scancel").chmod(0o755)
    env = srun.variables(0, 2) | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": tmp_path}
    env |= {"JAX_COORDINATOR_ADDRESS": f"{cluster.hosts[0]}:5012"}
    running = cluster.on(0, python(f"os.chdir(os.environ['HOME']); {SUM}"), env)
    pid = gateway_of(running)
    ask = "from jaxmpi._runtime.gateway import keys; import sys; keys.fetch(sys.argv[1], 5)"
    cluster.on(1, [sys.executable, "-c", ask, env["JAX_COORDINATOR_ADDRESS"]]).finish()
    assert list(tmp_path.glob(".jaxmpi-key-*"))
    os.kill(pid, signal.SIGKILL)
    result = running.finish(PROMISED_SECONDS)
    assert result.err.startswith("jaxmpi: the coordinator's gateway"), result
    assert (result.status, (tmp_path / "cancelled").read_text()) == (1, "7.0\n")
    assert list(tmp_path.glob(".jaxmpi-key-*")) == []


@pytest.mark.slow
def test_a_process_that_waits_in_initialize_notices_that_the_gateway_has_gone():
    program = ["gateway/waits_for_a_third.py", jobs.free_port()]
    first, second = (Running(python(program), {"PMIX_RANK": at}) for at in (0, 1))
    second.await_output("has it", 1)
    os.kill(gateway_of(first), signal.SIGKILL)
    assert first.finish(PROMISED_SECONDS).err.startswith("jaxmpi: the coordinator's gateway")
    second.finish(PROMISED_SECONDS).failed("has gone during initialize()")


@pytest.mark.slow
def test_a_stopped_gateway_ends_with_process_0():
    running = Running(python(RUNS.format("")))
    running.await_output("ready", 1)
    os.kill(gateway_of(running), signal.SIGSTOP)
    running.process.kill()
    assert running.finish().status == -signal.SIGKILL  # It fails if a process is left.


@pytest.mark.slow
@pytest.mark.per_jax
@HAS_HEARTBEAT_SETTING
def test_the_first_line_names_a_stopped_rank():
    code = SHORT_HEARTBEAT.replace("check_sum()", "RANK and os.kill(os.getpid(), signal.SIGSTOP)")
    result = jobs.job(code, timeout=40)
    assert result.err.startswith("jaxmpi: rank 1 went silent"), result


@pytest.mark.slow
def test_process_0_makes_room_for_every_connection():
    assert jobs.run(python(["gateway/few_open_files.py"])).succeeded(1)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2])
def test_connecting_again_and_again_leaves_nothing_behind(size):
    address = [f"127.0.0.1:{jobs.free_port()}"] * (size == 2)
    program = ["gateway/connects_again.py", *address]
    for each in [Running(python(program), {"PMIX_RANK": at}) for at in range(size)]:
        result = each.finish()
        counts = list(map(int, result.out.split()))
        assert (result.status, counts[-1] - counts[0] < 3) == (0, True), result


@pytest.mark.slow
def test_the_gateway_carries_many_connections_at_once_and_keeps_no_data():
    result = jobs.run([sys.executable, jobs.PROGRAMS / "gateway_load.py", 1024])
    assert result.status == 0, result
    figures = json.loads(result.out)
    assert figures["peak_mib"] < 30, figures  # The ranks get 100 MiB.
