"""Compares, at the start, what must be the same on every rank."""

import hashlib
import json

from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.group import Group
from jaxmpi._version import SOURCE_DIGEST, VERSION

BUILD = f"{VERSION} (source {SOURCE_DIGEST})"


def check(world: Group, facts: dict[str, str]) -> None:
    digests = world.allgather(hashlib.sha256(json.dumps(facts).encode()).digest()[:8])
    other = next((rank for rank, digest in enumerate(digests) if digest != digests[0]), None)
    if other is None:
        return
    own = [world.launcher_rank, facts]
    (one, first), (other, second) = (world.broadcast_json(own, rank) for rank in (0, other))
    name = next(name for name in first | second if first.get(name) != second.get(name))
    raise Error(
        f"{name} must be the same on every rank, but is {first.get(name)} on rank {one} and "
        f"{second.get(name)} on rank {other}. Give all ranks the same installation and variables; "
        "under Open MPI, `mpiexec -x NAME` passes a variable to the other nodes."
    )
