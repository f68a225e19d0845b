"""What can be checked outside a job, and then a real job."""

import contextlib
import json
import os
import platform
import shutil
import sys
import time
from importlib import metadata
from typing import Any

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.gpus import discover, share
from jaxmpi._bootstrap.gpus.visible import visible_gpus
from jaxmpi._bootstrap.launchers.hydra import Hydra
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.launchers.open_mpi import OpenMpi
from jaxmpi._bootstrap.mpi import search
from jaxmpi._bootstrap.mpi.library import Library
from jaxmpi._jax.private import releases
from jaxmpi._runtime import agreement, scalapack, tuning
from jaxmpi._tools.cli.doctor import traps
from jaxmpi._tools.cli.doctor.report import CHANGED, Report
from jaxmpi._tools.local import mpiexec
from jaxmpi._tools.local.job import LocalJob
from jaxmpi._tools.packaging import source

_JOB_SECONDS = 120


def basics() -> Report:
    report = Report()
    report.facts["python"] = f"{platform.python_version()} ({sys.executable})"
    report.facts["jaxmpi"] = agreement.BUILD
    for package in ("jax", "jaxlib"):
        try:
            report.facts[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            report.facts[package] = "not installed"
    if report.facts["jax"][0].isdecimal() and (
        problem := releases.age_problem(report.facts["jax"])
    ):
        report.problems.append(f"{problem}. Upgrade jax.")
    if "_jaxmpi_hook" not in sys.modules:
        report.problems.append(_why_no_hook())
    report.facts["gpus"] = _gpus(report) or "none found"
    report.warnings += settings.misspellings() + traps.of_node()
    try:
        report.facts["kernels"] = tuning.kernels()
        report.facts["tuning"] = _knobs()
        settings.check_all()
        if settings.disabled():
            report.problems.append("JAXMPI_DISABLE turns jaxmpi off. Unset it.")
    except Error as error:
        report.problems.append(str(error))
    if (chosen := settings.collectives_variable()) not in (None, "mpi"):
        report.problems.append(f"JAX_CPU_COLLECTIVES_IMPLEMENTATION chooses {chosen}. Unset it.")
    return report


def _why_no_hook() -> str:
    effect = "so an unchanged script would run without jaxmpi"
    hider = getattr(sys.modules.get("sitecustomize"), "__file__", None)
    ours = str(source.PACKAGE.parent)
    if not hider or not any(source.PACKAGE.parent.glob("sitecustomize.*.so")):
        return f"Python has not loaded jaxmpi's import hook, {effect}. Install jaxmpi again."
    return (
        f"{hider} comes first on Python's path and hides jaxmpi's sitecustomize, {effect}. Put "
        f"{ours} before it on PYTHONPATH, and both will run. Or add this line to that file: "
        f"import site; site.addsitedir({ours!r})"
    )


def _knobs() -> list[str]:
    lines = []
    for name, value in tuning.in_effect().items():
        knob = tuning.KNOBS[name]
        default = knob.show(knob.default)
        changed = f"; {CHANGED} {default}" * (value != default)
        lines.append(f"{f'{name}={value}':<32}{knob.meaning} Values: {knob.allowed()}{changed}")
    return lines


def _gpus(report: Report) -> list[str]:
    lines = []
    for vendor in ("cuda", "rocm"):
        if uuids := [gpu.uuid for gpu in discover.present(vendor)]:
            lines.append(
                f"{vendor}: sees {visible_gpus(vendor, os.environ, uuids)} of {len(uuids)}"
            )
            if vendor == "rocm" and (warning := share.hidden_twice(os.environ, uuids)):
                report.warnings.append(warning)
    return lines


def examine() -> Report:
    report = basics()
    try:
        users, library = _users_mpi()
        report.facts["library"] = f"{library}, {library.origin}"
        report.facts["scalapack"] = _scalapack(library)
        report.warnings += library.vendor.traps()
        library.vendor.check(None)
        launcher = users or mpiexec.fitting(library)
        report.facts["launcher"] = launcher.path
        if users:
            report.facts["mpiexec_on_path"] = f"{users.path}, for {library}"
        if not report.problems:
            _prove(report, library, launcher)
    except Error as error:
        report.problems.append(str(error))
    return report


def _scalapack(library: Library) -> str:
    try:
        return str(scalapack.find(library))
    except scalapack.NotFound as error:
        return f"none, so each rank factors whole matrices: {error}"


def _users_mpi() -> tuple[mpiexec.Mpiexec | None, Library]:
    """The launcher that typing `mpiexec` starts, if it is known here, and what its ranks load."""
    path = shutil.which("mpiexec")
    users = mpiexec.Mpiexec.identify(path) if path else None
    if not users or not users.protocol:
        return None, search.find(None)
    launcher: Launcher = Hydra({}) if users.protocol == "pmi" else OpenMpi({})
    launcher.title = f"{path} ({launcher.title})"
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(users.path)))
    launcher.installation = lambda: prefix  # type: ignore[method-assign]
    return users, search.find(launcher)


def _prove(report: Report, library: Library, launcher: mpiexec.Mpiexec) -> None:
    output = {1: bytearray(), 2: bytearray()}
    command = ["-m", "jaxmpi", "doctor", "--json"]
    deadline = time.monotonic() + _JOB_SECONDS
    with LocalJob(
        2,
        1,
        command,
        lambda _, to, line: output[to].extend(line),
        stdin=False,
        mpi=(library, launcher),
    ) as job:
        while (status := job.poll()) is None and time.monotonic() < deadline:
            pass
    found: dict[str, Any] = {"facts": {}, "problems": [], "warnings": []}
    with contextlib.suppress(ValueError):
        found = json.loads(output[1][max(0, output[1].find(b"{\n")) :])
    for name, value in found["facts"].items():
        if name not in ("library", "launcher"):
            report.facts[name] = value
    report.problems += found["problems"]
    report.warnings += [text for text in found["warnings"] if text not in report.warnings]
    if not report.problems and (status != 0 or not found["facts"]):
        ending = "hung" if status is None else f"ended with status {status}"
        report.problems.append(
            f"a 2-rank job {ending}. Check that this MPI can run any program, or "
            f"`pip install mpich`. It said:\n{output[2].decode(errors='replace').strip()}"
        )
