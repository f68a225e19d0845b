"""Chooses the CPU client's collectives, and makes that client."""

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax

from jaxmpi._bootstrap import launchers, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax import internals
from jaxmpi._jax import trampoline as _trampoline
from jaxmpi._runtime import state as _state

if TYPE_CHECKING:
    from jaxmpi._runtime.job import Job

_updated_by_user = False
first_use: str | None = None  # The script's line that made a client outside any JAX job.


def watch_choice() -> None:
    """JAX's default is gloo, so only an update tells a choice of gloo from no choice."""

    def updated(_: str | None) -> None:
        global _updated_by_user
        _updated_by_user = True

    global _updated_by_user
    internals.on_collectives_update(updated)
    _updated_by_user = False


def choice() -> str | None:
    """The implementation that the user asked for, if any."""
    value = internals.collectives()
    if _updated_by_user or value != "gloo":
        return value or "none"
    return settings.collectives_variable()


def use_mpi(job: "Job") -> None:
    global _updated_by_user
    before = _updated_by_user
    jax.config.update(internals.COLLECTIVES, "mpi")
    _updated_by_user = before
    if job.serves_xla:
        return
    job.serve_xla()
    unknown = _trampoline.attach()
    _state.attached = unknown is None
    settings.explain(f"jaxlib: {unknown or 'attached'}")
    if unknown and job.session.world.rank == 0:
        settings.say(
            f"reduced mode (one device a process, groups that cover the job, messages under "
            f"2 GiB): cannot attach to {_trampoline.jaxlib_path()}, as {unknown}"
        )


def make_cpu_client(original: Callable[..., Any], collectives: Any = None) -> Any:
    distributed = internals.distributed_state()
    if distributed.client is None:
        _note_first_use()
        return original(collectives)
    with contextlib.ExitStack() as stack:
        on_mpi = collectives is None and internals.collectives() == "mpi"
        if on_mpi:
            from jaxmpi._runtime import job as _job

            job = _job.start(distributed.process_id, distributed.num_processes)
            use_mpi(job)
            _trampoline.start()
            # A patched jaxlib starts the trampoline itself, while the client is being made.
            stack.enter_context(_trampoline.naming_provider())
        if _state.job:
            stack.enter_context(settings.temporarily(PJRT_NPROC=str(_threads(_state.job))))
        client = original(collectives)
    if on_mpi:
        if not _state.attached and client.device_count() > distributed.num_processes:
            raise Error(
                "several devices a process need a jaxlib that jaxmpi can attach to. Install an "
                "official jaxlib, or start one process for each device."
            )
        job.native.set_device_count(client.device_count())
        if _state.attached:
            from jaxmpi._jax import compile as _compile

            _compile.rewrite_for(client)
    return client


def _threads(job: "Job") -> int:
    """The size of XLA's thread pools."""
    asked = settings.text("PJRT_NPROC") or settings.text("NPROC")
    threads = int(asked) if asked.isdecimal() else job.node.threads
    flagged = re.findall(r"host_platform_device_count=(\d+)", settings.text("XLA_FLAGS"))
    devices = jax.config.values["jax_num_cpu_devices"]
    devices = int(flagged[-1]) if devices < 0 and flagged else devices
    # Each device can hold one thread in a collective, and another in a launch that waits for room
    # among the computations in flight. With fewer, a device that the others await never runs.
    return max(threads, 2 * devices if devices > 1 else 1)


def _note_first_use() -> None:
    global first_use
    if not launchers.detect():
        return
    ours = tuple(package.__path__[0] + os.sep for package in (jax, sys.modules["jaxmpi"]))
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(ours)]
    installed = ("site-packages", "<frozen", os.path.dirname(os.__file__))
    scripts = [frame for frame in frames if not any(mark in frame.filename for mark in installed)]
    for frame in (scripts or frames)[-1:]:
        first_use = f"{frame.filename}:{frame.lineno} (`{frame.line}`)"
