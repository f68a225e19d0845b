"""Takes the next rank's process id, in the way named, and checks the order of a gather."""

import os
import sys

import jax
from common import RANK, check, mapped, report, rows
from jax import lax

way, port = sys.argv[1:]
own = (RANK + 1) % 3
match way:
    case "id":
        jax.distributed.initialize(process_id=own)
    case "text":
        jax.distributed.initialize(num_processes=os.environ["PMI_SIZE"], process_id=f" {own}")
    case "all":
        jax.distributed.initialize(
            f"localhost:{port}", 3, own, cluster_detection_method="deactivate"
        )
assert jax.process_index() == own
x = rows(2)
check(mapped(lambda v: lax.all_gather(v, "i", axis=1, tiled=True), x), x.ravel())
report()
