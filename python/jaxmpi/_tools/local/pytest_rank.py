"""One rank of a marked test: the same pytest command again, narrowed to that test."""

import faulthandler
import io
import json
import os
import sys
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import jax
import pytest

# What belongs to the outer run alone. A rank's output is captured from outside.
_OPTIONS = {
    "numprocesses": 0,
    "dist": "no",
    "tx": [],
    "xmlpath": None,
    "basetemp": None,
    "usepdb": False,
    "trace": False,
    "lf": False,
    "stepwise": False,
    "pyargs": False,
}


class Rank:
    __name__ = "jaxmpi-rank"

    def __init__(self, folder: Path, request: dict[str, Any], rank: int) -> None:
        self._folder, self._request, self._rank = folder, request, rank
        self._stdout = sys.stdout
        self._passed = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        config.args[:] = [self._request["path"]]
        vars(config.option).update(_OPTIONS)
        sys.stdout = io.StringIO()  # pytest's own report goes to whatever it finds here.
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        sys.stdout = self._stdout

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted = self._request["nodeid"]
        # xdist's --dist=loadgroup adds "@group" to the name.
        items[:] = [item for item in items if item.nodeid in (wanted, wanted.rpartition("@")[0])]
        if not items:
            self._record("failed", f"{wanted} was not collected here", "Do its ids vary by run?")
        try:  # The marker wins over a conftest.py that sets this for the other tests.
            jax.config.update("jax_num_cpu_devices", self._request["devices"])
        except RuntimeError:
            if jax.local_device_count() != self._request["devices"]:
                reason = f"JAX started with {jax.local_device_count()} devices during collection"
                self._record("failed", reason, "Use JAX inside tests and fixtures only.")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._record("failed", "cannot collect the test", report.longreprtext)

    @pytest.fixture
    def tmp_path(self) -> Path:
        """One folder for all ranks, as a cluster's shared file system would be."""
        path = self._folder / "tmp"
        path.mkdir(exist_ok=True)
        return path

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Whether an expected failure is missing is for the outer run to say, which sees all ranks.
        if call.excinfo is None:
            if call.when == "teardown" and self._passed:
                self._record("passed")
        elif hasattr(report, "wasxfail"):
            self._record("xfailed", report.wasxfail.removeprefix("reason: "))
        elif report.skipped:
            self._record("skipped", str(call.excinfo.value))
        else:
            self._record("failed", call.excinfo.exconly().splitlines()[0], report.longreprtext)
        return report

    def _record(self, kind: str, reason: str = "", text: str = "") -> None:
        self._passed = kind == "passed"
        outcome = {"rank": self._rank, "kind": kind, "reason": reason, "text": text}
        path = self._folder / f"{self._rank}-{kind}"
        path.write_text(json.dumps(outcome | {"time": time.time()}))
        path.rename(path.with_suffix(".outcome"))


def main(folder: Path) -> None:
    request = json.loads((folder / "request").read_text())
    # A hung test shows where, shortly before it is ended.
    age = time.time() - (folder / "request").stat().st_mtime
    faulthandler.dump_traceback_later(max(0.1, request["timeout"] - age - 1))
    os.chdir(request["directory"])
    if request["initialize"]:
        jax.distributed.initialize()
    rank = Rank(folder, request, int(os.environ.get("PMI_RANK") or os.environ["PMIX_RANK"]))
    own = ["--capture=no", "-o", f"cache_dir={folder / 'cache'}"]
    arguments = request["arguments"]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    status = pytest.main([*arguments[:end], *own, *arguments[end:]], plugins=[rank])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(status)
    sys.exit(0)  # The outcomes say the rest, and the outer run ends a job that one rank has left.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
