"""Aligns the nodes' clocks."""

import time

from jaxmpi._bootstrap.group import Group

_ROUNDS = 12


def offset(world: Group, root: int) -> float:
    """What to add to `time.monotonic()` here to get the root's. All ranks call this together.

    Nobody leaves a barrier before all have entered it, so each one bounds the offset on both sides.
    """
    own = [time.monotonic()]
    for _ in range(_ROUNDS):
        world.barrier()
        own.append(time.monotonic())
    roots: list[float] = world.broadcast_json(own, root)
    least = max(roots[at] - own[at + 1] for at in range(_ROUNDS))
    most = min(roots[at + 1] - own[at] for at in range(_ROUNDS))
    return 0.0 if least <= 0 <= most else (least + most) / 2
