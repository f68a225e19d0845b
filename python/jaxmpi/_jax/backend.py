"""Makes the CPU client of a rank."""

import contextlib
import importlib.metadata
import re
from collections.abc import Callable
from typing import Any

import jax
import jaxlib.version

from jaxmpi import _native
from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi import search
from jaxmpi._jax import (
    cache,
    calls,
    choice,
    compile,
    digests,
    internals,
    operations,
    programs,
    releases,
    trampoline,
)
from jaxmpi._runtime import agreement, tuning
from jaxmpi._runtime.job import Job


def must_match() -> dict[str, str]:
    return {
        "jaxmpi's version": importlib.metadata.version("jaxmpi"),
        "jax's version": jax.__version__,
        "jaxlib's version": jaxlib.version.__version__,
        "JAXMPI_REWRITE": str(int(settings.rewrite())),
        "JAXMPI_PROFILE": "set" if settings.profile() else "unset",
    }


def use_mpi(job: Job) -> None:
    choice.select_mpi()
    if job.serves_xla:
        return
    trampoline.share_symbols(job.session.world)
    build = "unknown" if trampoline.why_unknown() else "known"
    agreement.check(job.session.world, {"jaxlib's build": build})
    job.serve_xla()
    calls.name_threads()
    unknown = trampoline.why_unknown() or _objection_if_untested(job) or trampoline.attach()
    job.attached = unknown is None
    settings.explain(f"jaxlib: {unknown or 'attached'}")
    if unknown and job.session.world.rank == 0:
        settings.say(
            f"reduced mode (one device a process, meshes that cover the job, messages under "
            f"2 GiB): cannot attach to {trampoline.jaxlib_path()}, as {unknown}"
        )


def _objection_if_untested(job: Job) -> str | None:
    if releases.TESTED.include(jaxlib.version.__version__):
        return None
    from jaxmpi._jax import trial

    objection = trial.objection(job.session.world)
    settings.explain(
        f"this jaxlib is newer than any tested; its trial {'failed' if objection else 'passed'}"
    )
    return objection


def make_client(original: Callable[[], Any], job: Job, on_mpi: bool) -> Any:
    threads = _threads(job)
    with contextlib.ExitStack() as stack:
        if on_mpi:
            search.check_unchanged(job.session.library)
            trampoline.start()
            # A patched jaxlib starts the trampoline itself, while the client is being made.
            stack.enter_context(trampoline.naming_provider())
        stack.enter_context(settings.temporarily(PJRT_NPROC=str(threads)))
        client = original()
    if on_mpi:
        if not job.attached and client.device_count() > internals.distributed_state().num_processes:
            raise Error(
                "several devices a process need a jaxlib that jaxmpi can attach to. Install an "
                "official jaxlib, or start one process for each device."
            )
        job.native.set_device_count(client.device_count())
        tricks = _tricks(job)
        programs.Follower(job.native, attached=job.attached, tricks=tricks).follow(client)
        operations.add_for(client, job.native)
        if job.knobs["share_cache"] == "on":
            cache.share_for(client, job)
        if job.knobs["device_put_digests"] == "on":
            digests.install()
        if job.attached:
            if ids := [device.id for device in client.devices() if device.process_index == 1]:
                _native.set_ids_per_process(min(ids))
            _native.allow_larger_pool(threads)
            if _knows_layouts(job) and job.knobs["one_thread"] == "on" and threads == 1:
                _native.run_tasks_on_the_spot()
            if _may_repeat(job):
                _native.allow_repeats()
            compile.rewrite_for(client)
    return client


def _knows_layouts(job: Job) -> bool:
    """The trial of a newer jaxlib does not reach the structures that some tricks read."""
    return job.attached and releases.TESTED.include(jaxlib.version.__version__)


def _may_repeat(job: Job) -> bool:
    return _knows_layouts(job) and job.knobs["repeat_all_reduce"] == "on"


def _tricks(job: Job) -> programs.Tricks:
    """All ranks get the same, as their settings and releases are."""

    def is_on(knob: str) -> bool:
        return settings.rewrite() and job.knobs[knob] == "on"

    has_hooks = releases.OVERLAP.include(jaxlib.version.__version__)
    can_overlap = job.spans_nodes and has_hooks and _may_repeat(job)
    return programs.Tricks(
        folds_transposes=is_on("fold_transposes"),
        scatters_sums=is_on("scatter_sums") and _knows_layouts(job),
        overlap_bytes=tuning.value("overlap_bytes") if is_on("overlap") and can_overlap else None,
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
