import sys
from typing import Any

from jaxmpi import _state


def info() -> dict[str, Any]:
    """Says what this process runs on, as a dict that is ready for JSON. It starts nothing."""
    from jaxmpi.clusters import launchers

    launcher, job = launchers.detect(), _state.job
    backend, rank, size = None, 0, 1
    if launcher:
        rank, size = launcher.rank, launcher.size or 1
    if "jax" in sys.modules:
        from jaxmpi import _jax_internals

        if (distributed := _jax_internals.distributed_state()).client is not None:
            backend = _jax_internals.collectives()
            rank, size = distributed.process_id, distributed.num_processes
    counted = job.native.traffic() if job else {}
    return {
        "backend": backend,
        "library": job.session.library.path if job else None,
        "library_version": job.session.library.version if job else None,
        "launcher": launcher.name if launcher else None,
        "rank": job.session.world.rank if job else rank,
        "size": job.session.world.size if job else size,
        "attached": _state.attached,
        "traffic": {
            path: {unit: counted[path][unit] if job else 0 for unit in ("calls", "bytes")}
            for path in ("shared_memory", "mpi")
        },
    }
