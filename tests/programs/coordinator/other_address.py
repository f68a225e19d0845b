"""Rank 1 finds an address that no other rank reaches, and all report the one they took."""

import jax
from common import RANK, report

from jaxmpi._bootstrap import coordinator

if RANK == 1:
    coordinator._first_reached = lambda **_: "10.88.0.1"
jax.distributed.initialize()
report(address=jax._src.distributed.global_state.coordinator_address.split(":")[0])
