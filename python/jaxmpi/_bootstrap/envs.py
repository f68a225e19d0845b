"""The launchers as cluster classes, for a patched JAX that runs without the jaxmpi package."""

import atexit
import functools
import os
import sys
from typing import TYPE_CHECKING

from jax._src.clusters.cluster import ClusterEnv

from . import launchers, uncaught

if TYPE_CHECKING:
    from .mpi.session import Session


@functools.cache
def _session() -> "Session":
    from .mpi import search, session

    launchers.claim()
    launcher, pid = launchers.detect(), os.getpid()
    started = session.Session(search.find(launcher), launcher)

    @atexit.register
    def end() -> None:
        if uncaught.exception() is None:
            started.finalize()
        elif os.getpid() == pid:
            sys.stdout.flush()
            session.abort(started, launcher, 1)  # MPI_Finalize would wait for the other ranks.

    started.start()
    return started


class _MpiCluster:
    """Asks MPI itself, which knows the size and the local rank under every launcher."""

    launcher_names: tuple[str, ...]

    @classmethod
    def is_env_present(cls) -> bool:
        launcher = launchers.detect()
        return launcher is not None and launcher.name in cls.launcher_names

    @classmethod
    def get_coordinator_address(
        cls, timeout_secs: int | None, override_coordinator_port: str | None
    ) -> str:
        from . import coordinator

        world = _session().world
        address = coordinator.agree(world, 0, override_coordinator_port).address
        coordinator.await_start(world, 0, address, timeout_secs or 300)
        coordinator.bypass_proxy(address)
        return address

    @classmethod
    def get_process_count(cls) -> int:
        launcher = launchers.detect()
        return (launcher and launcher.size) or _session().world.size

    @classmethod
    def get_process_id(cls) -> int:
        launcher = launchers.detect()
        return launcher.rank if launcher else _session().world.rank

    @classmethod
    def get_local_process_id(cls) -> int | None:
        launcher = launchers.detect()
        if launcher and launcher.local_rank is not None:
            return launcher.local_rank
        return _session().node.rank


class MpichCluster(_MpiCluster, ClusterEnv):
    """Launchers that start MPICH and its kin."""

    name = "mpich"
    launcher_names = ("hydra", "intel", "mvapich", "pals", "flux", "pmi")


class PmixCluster(_MpiCluster, ClusterEnv):
    """Open MPI 4 and 5, and other launchers that are PMIx servers."""

    name = "pmix"
    launcher_names = ("openmpi", "jsrun", "pmix")
