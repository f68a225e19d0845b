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
    counted = job.native.traffic() if job else {}
    return {
        "backend": backend,
        "library": job.session.library.path if job else None,
        "library_version": job.session.library.version if job else None,
        "launcher": launcher.name if launcher else None,
        "rank": job.session.everyone.rank if job else rank,
        "size": job.session.everyone.size if job else size,
        "attached": bool(job and job.attached),
        "traffic": {
            path: {unit: counted[path][unit] if job else 0 for unit in ("calls", "bytes")}
            for path in ("shared_memory", "mpi")
        },
    }
