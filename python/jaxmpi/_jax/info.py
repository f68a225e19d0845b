import sys
from typing import Any


def info() -> dict[str, Any]:
    """Says what this process runs on, as a dict that is ready for JSON. It starts nothing."""
    from jaxmpi._bootstrap import launchers

    runtime = sys.modules.get("jaxmpi._runtime.rank")  # Importing it would load the native code.
    launcher, job = launchers.detect(), runtime.this_rank.job if runtime else None
    backend, rank, size = None, 0, 1
    if launcher:
        rank, size = launcher.rank, launcher.size or 1
    if "jax" in sys.modules:
        from jaxmpi._jax.private import distributed

        if (state := distributed.distributed_state()).client is not None:
            backend = distributed.collectives()
            rank, size = state.process_id, state.num_processes
    if job and job.serves_xla and backend is None and not job.mpi and job.world.size == 1:
        backend = "mpi"  # Under `jaxmpi run`, without initialize().
    mpi = job.mpi if job else None
    counted = job.native.traffic() if job else {}
    return {
        "backend": backend,
        "library": mpi.library.path if mpi else None,
        "library_version": mpi.library.version if mpi else None,
        "launcher": launcher.name if launcher else None,
        "rank": mpi.everyone.rank if mpi else rank,
        "size": mpi.everyone.size if mpi else size,
        "attached": bool(job and job.attached),
        "traffic": {
            path: {unit: counted[path][unit] if job else 0 for unit in ("calls", "bytes")}
            for path in ("shared_memory", "mpi")
        },
    }
