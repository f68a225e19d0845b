"""Warnings about what is known to go wrong with this MPI, batch system and node."""

import glob
import os

from jaxmpi._bootstrap.launchers.launcher import Launcher
from jaxmpi._bootstrap.mpi import vendors
from jaxmpi._runtime.resources import cores, quota

FABRICS = ("/sys/class/infiniband/*", "/sys/class/cxi/*")


def fabrics() -> list[str]:
    return [os.path.basename(path) for pattern in FABRICS for path in glob.glob(pattern)]


def of_node() -> list[str]:
    warnings = []
    if (refused := vendors.refused_fork_safety()) and (found := fabrics()):
        warnings.append(
            f"{refused[0]} is off, so a fork (a data loader) can corrupt messages on "
            f"{', '.join(found)}. Unset it, unless the script never forks."
        )
    visible = cores.allowed().bit_count()
    if (allowed := min(quota.limits().values(), default=visible)) < visible:
        warnings.append(
            f"a control group allows the time of only {allowed:g} of these {visible} cores, and "
            "the ranks share that. Start no more ranks here, or raise the CPU quota."
        )
    return warnings


def of_launcher(launcher: Launcher) -> list[str]:
    if not launcher.places_ranks_freely:
        return []
    return [
        "with --distribution=arbitrary the ranks may have to search the step's hosts for rank 0, "
        "which delays a large job. Put it on the first host, or set JAX_COORDINATOR_ADDRESS."
    ]
