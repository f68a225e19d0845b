"""Starts real jobs under the MPIs on this machine."""

import contextlib
import dataclasses
import functools
import glob
import importlib.metadata
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from pathlib import Path

import pytest

from programs import procfs

ROOT = Path(__file__).parents[1]
PROGRAMS = ROOT / "tests" / "programs"
# CI has all of these. TEST_MPI_PREFIXES lists folders besides Python's own and /usr.
NAMES = ("mpich5", "openmpi5", "mpich4", "openmpi4", "intel", "mvapich")
ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "PYTHONUNBUFFERED": None,
    "PYTHONPATH": str(PROGRAMS),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
}


def each(*names):
    """The names of MPIs as a test's parameters. All but one are left to CI."""
    return [pytest.param(name, marks=[pytest.mark.matrix] * (name != "mpich5")) for name in names]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def has(releases):
    return releases.include(importlib.metadata.version("jaxlib"))


def needs(releases):
    return pytest.mark.skipif(not has(releases), reason=f"only for jax in {releases}")


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this machine lacks {what}")


@dataclasses.dataclass(frozen=True)
class Mpi:
    name: str
    mpiexec: str
    library: str

    @property
    def is_open_mpi(self):
        return self.name.startswith("openmpi")

    def launch(self, ranks, *options):
        return [self.mpiexec, *["--oversubscribe"] * self.is_open_mpi, *options, "-n", str(ranks)]


@functools.cache
def _installed():
    found = {}
    prefixes = [sys.prefix, *filter(None, os.environ.get("TEST_MPI_PREFIXES", "").split(":"))]
    places = [(f"{prefix}/bin/mpiexec", f"{prefix}/lib/libmpi.so.[14][20]") for prefix in prefixes]
    places += [(f"{prefix}/bin/mpiexec", f"{prefix}/lib/libmpi.so.0") for prefix in prefixes]
    places += [("/usr/bin/mpiexec.mpich", "/usr/lib/*/libmpich.so.12")]
    places += [("/usr/bin/mpiexec.openmpi", "/usr/lib/*/libmpi.so.40")]
    for mpiexec, pattern in places:
        if os.path.exists(mpiexec) and glob.glob(pattern):
            text = subprocess.run([mpiexec, "--version"], capture_output=True, text=True).stdout
            major = re.search(r"(\d+)\.\d", text)[1]
            name = ("mpich" if "HYDRA" in text else "openmpi") + major
            name = "intel" if "Intel" in text else "mvapich" if pattern.endswith(".0") else name
            found.setdefault(name, Mpi(name, mpiexec, glob.glob(pattern)[0]))
    return found


def mpi(name="mpich5"):
    return _installed().get(name) or missing(name)


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str
    ended: float

    def __repr__(self):
        return f"status {self.status}\n--- stdout\n{self.out}\n--- stderr\n{self.err}"

    @property
    def reports(self):
        """What the ranks passed to `report`."""
        found = map(json.loads, re.findall(r"REPORT (\{.*\})", self.out))
        return sorted(found, key=lambda report: report["rank"])

    def succeeded(self, ranks, backend="mpi"):
        assert self.status == 0, self
        assert "is compiled XLA's way" not in self.err, self
        assert [report["backend"] for report in self.reports] == [backend] * ranks, self
        return self.reports

    def failed(self, *phrases):
        assert self.status != 0, self
        for phrase in phrases:
            assert phrase in self.err + self.out, f"no {phrase!r} in: {self}"


class Running:
    """A command, and all that it starts, which carry a mark in their environment."""

    def __init__(self, command, env=None, **options):
        self._mark = uuid.uuid4().hex
        self._files = [tempfile.NamedTemporaryFile("w+", errors="replace") for _ in "12"]  # noqa: SIM115
        merged = {**os.environ, **ENVIRONMENT, "TEST_MARK": self._mark, **(env or {})}
        self.process = subprocess.Popen(
            list(map(str, command)),
            env={name: str(value) for name, value in merged.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=self._files[0],
            stderr=self._files[1],
            **options,
        )

    def _read(self):
        return [Path(file.name).read_text(errors="replace") for file in self._files]

    def pids(self):
        environments = procfs.read_each("[0-9]*/environ", Path.read_bytes)
        mark = self._mark.encode()
        return [int(path.parent.name) for path, text in environments.items() if mark in text]

    def await_output(self, text, count, timeout=60, stream=0):
        deadline = time.monotonic() + timeout
        while self._read()[stream].count(text) < count:
            if time.monotonic() > deadline or self.process.poll() is not None:
                pytest.fail(f"never saw {text!r}: {self.finish(0.1)}")
            time.sleep(0.01)
        return self._read()[0]

    def finish(self, timeout=120):
        deadline = time.monotonic() + timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        result = Result(self.process.poll(), "", "", time.time())
        deadline = time.monotonic() + 3 * (result.status is not None)
        while (left := self.pids()) and time.monotonic() < deadline:
            time.sleep(0.05)
        for pid in left:
            with contextlib.suppress(ProcessLookupError):  # It may have ended with its parent.
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        result.out, result.err = self._read()
        assert result.status is not None, f"the job hung: {result}"
        assert not left, f"processes were left behind: {result}"
        return result


def python(code, interpreter=sys.executable):
    """A command that runs `code`, or the program that it names with its arguments."""
    if isinstance(code, str):
        return [interpreter, "-c", "from common import *\n" + textwrap.dedent(code)]
    return [interpreter, PROGRAMS / code[0], *code[1:]]


def line_of(program, text):
    """The number of the one line of a program that has `text`."""
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return number


def run(command, env=None, timeout=120, **options):
    return Running(command, env, **options).finish(timeout)


def start(code, ranks=2, env=None, under="mpich5", options=(), within=(), **more):
    launcher = mpi(under)
    path = (
        f"{os.environ['PATH']}:{os.path.dirname(launcher.mpiexec)}"  # Intel's needs itself there.
    )
    return Running(
        [*within, *launcher.launch(ranks, *options), *python(code, **more)],
        {"PATH": path, **(env or {})},
    )


def job(code, ranks=2, env=None, timeout=120, **options):
    return start(code, ranks, env, **options).finish(timeout)


def signal_ranks(running, count, number):
    """Waits until that many ranks have printed "ready" and their process ids."""
    for pid in re.findall(r"ready (\d+)", running.await_output("ready", count)):
        os.kill(int(pid), number)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def compile_library(path, *arguments, source=None):
    path.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-o", path, "-Wl,--no-as-needed", *arguments]
    subprocess.run(command + ["-xc", "-"] * bool(source), input=source, text=True, check=True)
    return str(path)


def caching_in(folder):
    return {
        "JAX_COMPILATION_CACHE_DIR": folder,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": -1,
    }


def jaxmpi(*arguments, env=None, **options):
    return run([sys.executable, "-m", "jaxmpi", *arguments], env, **options)


# A promise about hangs, far above what a job takes.
PROMISED_SECONDS = 10
MPI_ONLY = {"JAXMPI_SHARED_MEMORY": "0"}
BOTH_PATHS = pytest.mark.parametrize("env", [{}, MPI_ONLY], ids=["shm", "mpi"])
GLOO = {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo"}
SUM = "jax.distributed.initialize(); check_sum(); report()"
