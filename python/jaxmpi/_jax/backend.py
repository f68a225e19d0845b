"""Makes the CPU client of a rank."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi._bootstrap import settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi import search
from jaxmpi._jax import choice, compile, internals, trampoline
from jaxmpi._runtime.job import Job


def use_mpi(job: Job) -> None:
    choice.select_mpi()
    if job.serves_xla:
        return
    job.serve_xla()
    unknown = trampoline.attach()
    job.attached = unknown is None
    settings.explain(f"jaxlib: {unknown or 'attached'}")
    if unknown and job.session.world.rank == 0:
        settings.say(
            f"reduced mode (one device a process, groups that cover the job, messages under "
            f"2 GiB): cannot attach to {trampoline.jaxlib_path()}, as {unknown}"
        )


def make_client(original: Callable[[], Any], job: Job, on_mpi: bool) -> Any:
    with contextlib.ExitStack() as stack:
        if on_mpi:
            search.check_unchanged(job.session.library)
            trampoline.start()
            # A patched jaxlib starts the trampoline itself, while the client is being made.
            stack.enter_context(trampoline.naming_provider())
        stack.enter_context(settings.temporarily(PJRT_NPROC=str(_threads(job))))
        client = original()
    if on_mpi:
        if not job.attached and client.device_count() > internals.distributed_state().num_processes:
            raise Error(
                "several devices a process need a jaxlib that jaxmpi can attach to. Install an "
                "official jaxlib, or start one process for each device."
            )
        job.native.set_device_count(client.device_count())
        if job.attached:
            compile.rewrite_for(client)
    return client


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
