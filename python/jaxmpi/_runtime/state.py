"""What this process has started so far."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxmpi._runtime.job import Job

job: "Job | None" = None
attached = False
# jax.distributed.initialize() was called in a launched job, so other ranks may wait for this one.
joined = False
