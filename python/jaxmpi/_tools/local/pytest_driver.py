"""Runs one marked test as a job, and reports its outcome in the pytest that collected it."""

import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import pytest

from jaxmpi._bootstrap.errors import Error
from jaxmpi._tools.local.job import LocalJob

# Once one rank has failed, the others get this long to report too.
_GRACE_SECONDS = 4


def run(
    item: pytest.Item, processes: int, devices: int, timeout: float, *, initialize: bool
) -> None:
    output: dict[tuple[int | None, int], bytearray] = defaultdict(bytearray)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        request = {
            "arguments": list(map(str, item.config.invocation_params.args)),
            "directory": str(item.config.invocation_params.dir),
            "path": str(item.path),
            "nodeid": item.nodeid,
            "devices": devices,
            "timeout": timeout,
            "initialize": initialize,
        }
        (folder / "request").write_text(json.dumps(request))
        try:
            job = LocalJob(
                processes,
                devices,
                ["-m", "jaxmpi._tools.local.pytest_rank", name],
                lambda rank, stream, line: output[rank, stream].extend(line),
                stdin=False,
            )
        except Error as error:
            raise pytest.fail.Exception(f"cannot start the job: {error}", pytrace=False) from None
        with job:
            status = _wait(job, folder, timeout)
        outcomes = _outcomes(folder)

    for (rank, stream), data in sorted(output.items(), key=lambda entry: str(entry[0])):
        origin = "launcher" if rank is None else f"rank {rank}"
        title = f"{'stdout' if stream == 1 else 'stderr'} of {origin}"
        item.add_report_section("call", title, data.decode(errors="replace"))
    _report(outcomes, status, processes, timeout)


def _outcomes(folder: Path) -> list[dict[str, Any]]:
    """The earliest first, as later failures may only follow from it."""
    found = [json.loads(path.read_text()) for path in folder.glob("*.outcome")]
    return sorted(found, key=lambda outcome: outcome["time"])


def _wait(job: LocalJob, folder: Path, timeout: float) -> int | None:
    deadline = time.monotonic() + timeout
    while (status := job.poll()) is None and time.monotonic() < deadline:
        if any(outcome["kind"] != "passed" for outcome in _outcomes(folder)):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
    return status


def _report(
    outcomes: list[dict[str, Any]], status: int | None, processes: int, limit: float
) -> None:
    by_kind = defaultdict(list)
    for outcome in outcomes:
        by_kind[outcome["kind"]].append(outcome)
    if failed := by_kind["failed"]:
        first, others = failed[0], sorted({outcome["rank"] for outcome in failed[1:]})
        also = f"\n\nalso failed: rank {', '.join(map(str, others))}" if others else ""
        pytest.fail(f"rank {first['rank']}: {first['reason']}\n\n{first['text']}{also}", False)
    if by_kind["xfailed"]:
        pytest.xfail(by_kind["xfailed"][0]["reason"])
    if by_kind["skipped"]:
        pytest.skip(by_kind["skipped"][0]["reason"])
    absent = sorted(set(range(processes)) - {outcome["rank"] for outcome in by_kind["passed"]})
    unfinished = f"; ranks {absent} did not finish the test" if absent else ""
    if status is None:
        pytest.fail(f"the job was ended after {limit:g} s (jax_hosts_timeout){unfinished}", False)
    if status or absent:
        pytest.fail(f"the job ended with status {status}{unfinished}", False)
