"""Makes the CPU client of a rank."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jaxlib.version

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.mpi import search
from jaxmpi._jax import operations, pairing, programs
from jaxmpi._jax.compiler.hlo_rewrites import schedule
from jaxmpi._jax.operations import host_arrays
from jaxmpi._jax.private import lapack, names, releases, trampoline
from jaxmpi._jax.programs.attach import XlaCollectives
from jaxmpi._jax.start import cache, choice
from jaxmpi._runtime import agreement, tuning
from jaxmpi._runtime.job import Job


def must_match() -> dict[str, str]:
    return {
        "jax's version": jax.__version__,
        "jaxlib's version": jaxlib.version.__version__,
        "JAXMPI_REWRITE": str(int(settings.rewrite())),
        "JAXMPI_PROFILE": "set" if settings.profile() else "unset",
    }


def use_mpi(job: Job) -> None:
    choice.select("mpi")
    if job.serves_xla:
        return
    trampoline.share_symbols(job.world)
    build = "unknown" if trampoline.why_unknown() else "known"
    agreement.check(job.world, {"jaxlib's build": build})
    job.serve_xla()
    pairing.start(job)
    job.attached = not (why_not_rewritten() and trampoline.why_unknown())


def why_not_rewritten() -> str | None:
    if not settings.rewrite():
        return "JAXMPI_REWRITE is off"
    if not releases.REWRITES.include(jaxlib.version.__version__):
        return f"rewriting needs a jaxlib from {releases.REWRITES.first}"
    name = names.missing_for_rewrites()
    return name and f"this JAX lacks {name}"


def make_client(original: Callable[..., Any], job: Job, on_mpi: bool) -> Any:
    threads = _threads(job)
    if not on_mpi:
        with settings.temporarily(PJRT_NPROC=str(threads)):
            return original()
    if job.mpi:
        search.check_unchanged(job.mpi.library)
    _native.wrap_imports_of(trampoline.jaxlib_path())
    trampoline.watch_log()
    _wrap_pools(job, threads)
    of_xla = XlaCollectives(is_rank_zero=job.world.rank == 0)
    with settings.temporarily(PJRT_NPROC=str(threads)):
        client = original(collectives=of_xla.of_jaxlib)
    job.native.set_device_count(client.device_count())
    if why := why_not_rewritten():
        settings.explain(f"programs are not rewritten: {why}")
        job.attached = of_xla.start(client)
    else:
        of_xla.connect()
    job.lapack_handlers = lapack.handlers
    has_few_threads = threads <= schedule.MOST_THREADS * len(client.local_devices())
    programs.follow(
        client, job, of_xla, _optimizations(job, rewrites=not why, has_few_threads=has_few_threads)
    )
    operations.add_for(client, job.native, rewrites=not why)
    if job.knobs["share_cache"] == "on":
        cache.share_for(client, job)
    if job.knobs["device_put_digests"] == "on":
        host_arrays.install()
    return client


def _wrap_pools(job: Job, threads: int) -> None:
    if why := trampoline.wrap_pools():
        settings.explain(f"XLA's thread pools stay as they are: {why}")
        job.native.note_that_pools_are_fixed()
        pairing.note_that_runs_take_turns()
    else:
        _native.allow_larger_pool(threads)


def _optimizations(job: Job, *, rewrites: bool, has_few_threads: bool) -> programs.Optimizations:
    """All ranks get the same, as their settings and releases are, but for the order of steps."""

    def is_on(knob: str) -> bool:
        return settings.rewrite() and job.knobs[knob] == "on"

    overlaps = is_on("overlap") and job.spans_nodes
    shards = rewrites and is_on("sharded_operations") and not names.missing_for_collectives()
    return programs.Optimizations(
        rewrites=rewrites,
        folds_transposes=is_on("fold_transposes"),
        scatters_sums=is_on("scatter_sums"),
        overlap_bytes=tuning.value("overlap_bytes") if overlaps else None,
        orders_depth_first=is_on("depth_first") and has_few_threads,
        narrows_bfloat16=is_on("narrow_bfloat16"),
        on_shards=operations.on_shards if shards else None,
    )


def _threads(job: Job) -> int:
    """The size of XLA's thread pools."""
    asked = settings.text("PJRT_NPROC") or settings.text("NPROC")
    threads = int(asked) if asked.isdecimal() else job.node.threads
    flagged = re.findall(r"host_platform_device_count=(\d+)", settings.text("XLA_FLAGS"))
    devices = jax.config.values["jax_num_cpu_devices"]
    devices = int(flagged[-1]) if devices < 0 and flagged else devices
    # Each device can hold one thread in a collective, and another in a launch that waits for room
    # among the computations in flight. With fewer, a device that the others await never runs.
    return max(threads, 2 * devices if devices > 1 else 1)
