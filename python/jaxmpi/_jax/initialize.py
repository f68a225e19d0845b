"""jax.distributed.initialize() in a job that a launcher started."""

import contextlib
import importlib
import inspect
import os
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi._bootstrap import coordinator, envs, launchers, settings
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.gpus.share import GpuChoice
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._jax import backend as _backend
from jaxmpi._jax import batch as _batch
from jaxmpi._jax import ending as _ending
from jaxmpi._jax import internals
from jaxmpi._jax import signals as _signals
from jaxmpi._runtime import job as _job
from jaxmpi._runtime import state as _state

Arguments = dict[str, Any]

_PLACE = ("coordinator_address", "num_processes", "process_id")


def initialize(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    arguments["coordinator_address"] = (
        arguments["coordinator_address"] or os.environ.get("JAX_COORDINATOR_ADDRESS") or None
    )
    launcher = launchers.detect()
    if launcher is None:
        if launchers.is_child_of_rank() and not _complete(arguments):
            raise Error(
                "this process was started by a rank, and cannot join that rank's job. Call "
                "jax.distributed.initialize() only under `if __name__ == '__main__':`. If a "
                "wrapper starts the script, it must exec it or keep its file descriptors open."
            )
        settings.explain("no launcher started this process")
        return original(*args, **kwargs)
    if internals.distributed_state().client is not None:
        return original(*args, **kwargs)  # JAX says that once is enough.
    if internals.backends_are_initialized():
        raise Error(
            "jax.distributed.initialize() must be called before JAX is used, but "
            f"{_backend.first_use or 'an earlier line'} has already started its backend. "
            "Move that line below initialize()."
        )
    settings.check_all()
    settings.explain(f"started by {launcher.title}")
    _read_whole_numbers(arguments)
    method = arguments["cluster_detection_method"]
    if method == "mpi4py":
        importlib.import_module("mpi4py.MPI")  # It starts MPI; its ranks are then ours.
    elif method is not None and method not in {env.name for env in envs.ALL}:
        if method != "deactivate":
            internals.detect_with(method, arguments)
        if not _complete(arguments):
            return original(**arguments)  # JAX names what is missing.
    if arguments["num_processes"] == 1 and launcher.size != 1:
        settings.explain("each rank is a JAX job of its own")
        arguments["process_id"] = arguments["process_id"] or 0
        if arguments["coordinator_address"] is None:
            _use_address(arguments, coordinator.on_loopback())
        return original(**arguments)
    _join(original, arguments, launcher)


def _complete(arguments: Arguments) -> bool:
    return all(arguments[name] is not None for name in _PLACE)


def _use_address(arguments: Arguments, address: str) -> None:
    arguments["coordinator_address"] = address
    binds = arguments["coordinator_bind_address"] or "JAX_COORDINATOR_BIND_ADDRESS" in os.environ
    if address.startswith(f"{coordinator.LOOPBACK}:") and not binds:
        arguments["coordinator_bind_address"] = address


def _read_whole_numbers(arguments: Arguments) -> None:
    for name in ("num_processes", "process_id"):
        if isinstance(text := arguments[name], str):
            if not text.strip().isdecimal():
                raise Error(f"{name}={text!r} is not a whole number. Pass one, or leave it out.")
            arguments[name] = int(text)


def _starts_mpi_first(arguments: Arguments, launcher: Launcher, choice: str | None) -> bool:
    knows_address = arguments["coordinator_address"] or launcher.first_host
    knows_size = arguments["num_processes"] or launcher.size
    if choice == "mpi" or not (knows_address and knows_size):
        return True
    if choice is not None:
        return False
    # Cray's MPI must start before JAX's coordination threads do.
    return not launcher.batch or ("cray" in launcher.offers and _batch.objection(launcher) is None)


def _join(original: Callable[..., None], arguments: Arguments, launcher: Launcher) -> None:
    _state.joined = True
    _ending.install()
    launchers.claim()
    choice, timeout = _backend.choice(), arguments["initialization_timeout"]
    job = None
    if _starts_mpi_first(arguments, launcher, choice):
        with _ending.deadline(timeout):
            job = _job.start(arguments["process_id"], arguments["num_processes"])
    place = job.session.world if job else launcher
    if arguments["process_id"] is None:
        arguments["process_id"] = place.rank
    if arguments["num_processes"] is None:
        arguments["num_processes"] = place.size

    picks_gpus = arguments["cluster_detection_method"] != "deactivate"
    gpus = GpuChoice(jax.config, arguments["local_device_ids"], internals.registered_backends())
    _connect(original, arguments, launcher, job)
    client = internals.distributed_state().client
    if picks_gpus:
        local_rank = job.session.node.rank if job else launcher.local_rank
        gpus.apply(client, arguments["process_id"], arguments["num_processes"], local_rank, timeout)

    if choice is None and job is None:
        job = _batch.start_if_usable(client, launcher, arguments)
    if job and choice in (None, "mpi"):
        _backend.use_mpi(job)
    if job:
        _signals.take_over(job)
    settings.explain(f"collectives: {internals.collectives()} (the user chose {choice})")


def _connect(
    original: Callable[..., None], arguments: Arguments, launcher: Launcher, job: _job.Job | None
) -> None:
    timeout = arguments["initialization_timeout"]
    with contextlib.ExitStack() as stack:
        if arguments["coordinator_address"] is None:
            port = os.environ.get("JAX_COORDINATOR_PORT")
            if job:
                address = coordinator.agree(job.session.world, job.coordinator_rank, port, timeout)
            else:
                hosts = arguments["process_id"] == 0
                address = stack.enter_context(coordinator.derive(launcher, hosts, port, timeout))
            _use_address(arguments, address)
        settings.explain(f"coordinator: {arguments['coordinator_address']}")
        coordinator.bypass_proxy(arguments["coordinator_address"])
        internals.silence_proxy_warning()
        _signals.remember()
        original(**{**arguments, "cluster_detection_method": "deactivate"})
