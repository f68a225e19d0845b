"""Checks the job that this process is a rank of."""

import os
import socket
import time

from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._jax.info import info
from jaxmpi._runtime.rank import Phase, this_rank
from jaxmpi._tools.cli.doctor import installation, traps
from jaxmpi._tools.cli.doctor.report import Report, Style

_RANKS_SHOWN = 4
# Rank 0 usually has the same problem, and must get to say it before a failure ends the job.
_RANK_0_SECONDS = 5


def examine(launcher: Launcher, style: Style) -> int:
    report = installation.basics()
    report.facts["launcher"] = launcher.title
    report.warnings += traps.of_launcher(launcher)
    if not report.problems:
        try:
            _join(report, launcher)
        except Error as error:
            report.problems.append(str(error))
    if launcher.rank == 0:
        return report.show(style)
    if report.problems:
        time.sleep(_RANK_0_SECONDS)
        report.problems = [f"on rank {launcher.rank}: {text}" for text in report.problems]
        return report.show(style) if this_rank.phase is Phase.NOT_STARTED else 1
    return 0


def _join(report: Report, launcher: Launcher) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    import numpy as np

    from jaxmpi._jax.private import distributed
    from jaxmpi._jax.programs import attach
    from jaxmpi._jax.start import backend, launched
    from jaxmpi._tools.cli.doctor import network

    jax.distributed.initialize()
    job = this_rank.job
    if job is None or job.mpi is None or info()["backend"] != "mpi":
        why = launched.library_or_objection(launcher)
        if not isinstance(why, str):
            why = "MPI is not usable on another rank, as printed above"
        raise Error(f"the job falls back to gloo: {why}")

    ones = np.ones(jax.local_device_count(), np.int32)
    summed = jax.pmap(lambda one: jax.lax.psum(one, "i"), "i")(ones)
    total = int(summed.addressable_data(0).sum())
    if total != jax.device_count():
        raise Error(f"a sum of {jax.device_count()} ones gave {total}. Please report this bug.")

    library, node, world = job.mpi.library, job.node, job.world
    patched = attach.is_jaxlib_patched()
    report.facts["jax"] += ", patched" if distributed.is_patched() else ", official"
    report.facts["jaxlib"] += ", patched" if patched else ", official"
    no_rewrites = backend.why_not_rewritten()
    if no_rewrites:
        report.facts["jaxlib"] += ", attached" if job.attached else ", not attached"
    if not job.attached:
        report.warnings.append("jaxmpi runs in reduced mode here. Install an official jaxlib.")
    report.facts["rewrites"] = f"none, as {no_rewrites}" if no_rewrites else "on"
    report.facts["coordinator"] = distributed.distributed_state().coordinator_address
    if job.knobs["credentials"] == "off":
        report.facts["coordinator"] += ", open to anyone, by JAXMPI_TUNE"
    report.facts["library"] = f"{library}, {library.origin}"
    report.warnings += library.vendor.traps()
    copies = "single copy allowed" if node.single_copy else "single copy forbidden by the kernel"
    report.facts["shared_memory"] = f"on, {copies}" if node.shared_memory else "off"
    cores = _ranges(sorted(os.sched_getaffinity(0)))
    binding = (
        f"rank {world.rank} on {socket.gethostname()}: cores {cores}, {node.threads} thread(s)"
    )
    bindings = world.allgather_json(binding)
    more = [f"and {world.size - _RANKS_SHOWN} more"] * (world.size > _RANKS_SHOWN)
    report.facts["binding"] = bindings[:_RANKS_SHOWN] + more
    report.facts["sum"] = f"right, over {world.size} ranks, on the mpi backend"
    network.measure(job, report)


def _ranges(cores: list[int]) -> str:
    starts = [core for core in cores if core - 1 not in cores]
    ends = [core for core in cores if core + 1 not in cores]
    return ",".join(f"{a}-{b}" if a != b else str(a) for a, b in zip(starts, ends, strict=True))
