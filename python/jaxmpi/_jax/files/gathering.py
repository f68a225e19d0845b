"""jaxmpi.gather()."""

import numbers
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxmpi._jax.files import boxes, shards
from jaxmpi._jax.files.boxes import Array
from jaxmpi._jax.files.group import Group
from jaxmpi._jax.operations import bits

_HEADING = "jaxmpi.gather failed"


def gather(tree: Any, to: int | None) -> Any:
    with Group().sharing_errors(_HEADING):
        count = jax.process_count()
        if to is not None and not (isinstance(to, numbers.Integral) and 0 <= to < count):
            raise ValueError(f"there is no process {to!r}. Pass to=None, or 0 to {count - 1}.")
    gathered = jax.tree.map(lambda leaf: _gather_leaf(leaf, to), tree)
    return gathered if to in (None, jax.process_index()) else None


def _gather_leaf(leaf: object, to: int | None) -> object:
    if not isinstance(leaf, jax.Array):
        return leaf
    group, receives = shards.group_of(leaf), to in (None, jax.process_index())
    with group.sharing_errors(_HEADING):
        shards.check_has_values(leaf)
        devices: set[jax.Device] = leaf.sharding.device_set
        holders = sorted({device.process_index for device in devices})
        # An array of one process is no error on the others, where the tree has one of their own.
        if (receives and group.process not in holders) or (
            len(group.processes) > 1 and to not in (None, *holders)
        ):
            raise ValueError(
                f"process {group.process if to is None else to} holds no part of the array. Pass "
                f"to={holders[0]}, or move the array with jax.device_put."
            )
        group.check_same(f"{leaf.dtype}{list(leaf.shape)} for to={to}")
        data = jax.random.key_data(leaf) if bits.is_key(leaf) else leaf
        values = gathered_on(group.processes if to is None else [to], data, group)
    if values is not None and bits.is_key(leaf):  # NumPy has no type for keys.
        return jax.random.wrap_key_data(jax.device_put(values), impl=jax.random.key_impl(leaf))
    return values


def gathered_on(receivers: Sequence[int], array: jax.Array, group: Group) -> Array | None:
    """The result is the caller's own, and may be changed."""
    if group.process not in receivers and len(group.processes) == 1:
        return None
    wanted = {process: [boxes.covering(array.shape)] for process in receivers}
    values = shards.Shards(array, group).collect(wanted)
    return np.require(values[0], requirements=["OWNDATA", "WRITEABLE"]) if values else None
