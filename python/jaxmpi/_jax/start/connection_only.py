"""Connects JAX for a job in which jaxmpi takes no further part, such as a recoverable one."""

import os
from collections.abc import Callable

import jax

from jaxmpi._bootstrap import coordinator, settings
from jaxmpi._bootstrap.gpus.share import GpuChoice
from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import search
from jaxmpi._bootstrap.mpi.session import Session
from jaxmpi._jax.private import distributed
from jaxmpi._jax.start import choice
from jaxmpi._jax.start.coordinator import Arguments, connect, use_address
from jaxmpi._runtime import policy, rendezvous


def start(
    initialize: Callable[..., None],
    arguments: Arguments,
    launcher: Launcher | None,
    verdict: policy.Verdict,
) -> None:
    if launcher:
        arguments = _with_own_gpus(arguments, launcher)
        _fill_in(arguments, launcher, with_mpi=verdict.starts_mpi)
    if verdict.is_news:
        choice.select("gloo")
        if arguments["process_id"] == 0:
            settings.say(f"using gloo, not MPI: {verdict.reason}")
    connect(initialize, arguments, may_restart=True)


def _with_own_gpus(arguments: Arguments, launcher: Launcher) -> Arguments:
    """For a rank that cannot count on the others to come to a barrier."""
    if arguments["cluster_detection_method"] != "deactivate":
        registered = distributed.registered_backends()
        GpuChoice(jax.config, arguments["local_device_ids"], registered).apply_alone(launcher)
    return arguments | {"cluster_detection_method": "deactivate"}


def _fill_in(arguments: Arguments, launcher: Launcher, *, with_mpi: bool) -> None:
    port, size = os.environ.get("JAX_COORDINATOR_PORT"), launcher.size
    if arguments["process_id"] is None:
        arguments["process_id"] = launcher.rank
    if with_mpi:
        mpi = Session(search.find(launcher), launcher)
        mpi.start()
        size = mpi.world.size
        if not arguments["coordinator_address"]:
            root = mpi.world.allgather_json(arguments["process_id"]).index(0)
            use_address(arguments, coordinator.agree(mpi.world, root, port))
        mpi.finalize()  # At the exit, it would wait for a rank that is lost.
    elif not arguments["coordinator_address"]:
        # A process that is started again must find it with no help from the others.
        number = coordinator.read_port(port) if port else rendezvous.ports(launcher)[0]
        address = coordinator.join(launcher.hosts[0], number)
        use_address(arguments, coordinator.Agreed(address, len(launcher.hosts) == 1))
    arguments["num_processes"] = arguments["num_processes"] or size
