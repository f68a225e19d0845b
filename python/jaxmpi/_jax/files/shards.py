"""An array's shards as the processes hold them, and the way to any other part of it."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi._jax.files import boxes
from jaxmpi._jax.files.boxes import Array, Box, Shape
from jaxmpi._jax.files.exchange import exchange
from jaxmpi._jax.files.group import AXIS, Group
from jaxmpi._jax.operations import ragged
from jaxmpi._jax.private import contexts, dispatch


def group_of(array: jax.typing.ArrayLike) -> Group:
    if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
        return Group(array.sharding.device_set)
    return Group()


def check_has_values(array: jax.typing.ArrayLike) -> None:
    if isinstance(array, jax.core.Tracer):
        raise TypeError(
            "the array has no values yet, as JAX is tracing it. Return it from the function that "
            "jit, grad or vmap transforms, and make this call outside."
        )
    if isinstance(array, jax.Array) and array.is_deleted():
        raise ValueError(
            "the array has been deleted. Use the result of the call that it was donated to."
        )
    if getattr(getattr(getattr(array, "sharding", None), "spec", None), "unreduced", None):
        raise ValueError("the array is unreduced. Sum it first, with jax.sharding.reshard.")


class Shards:
    """Holds a JAX array's shards. A NumPy array is one shard, which this process alone holds."""

    def __init__(self, array: jax.Array | np.ndarray, group: Group) -> None:
        self.group = group
        self.dtype: np.dtype = array.dtype
        self.holders: dict[Box, list[int]] = collections.defaultdict(list)
        if isinstance(array, np.ndarray):
            self.shard_shape: Shape = array.shape
            self.holders[boxes.covering(array.shape)] = [group.process]
            self._own = {boxes.covering(array.shape): array}
            return
        self.shard_shape = array.sharding.shard_shape(array.shape)
        indices: Mapping[jax.Device, tuple[slice, ...]]
        indices = array.sharding.devices_indices_map(array.shape)
        if holder := dispatch.only_holder(array):
            indices = {holder: indices[holder]}
        for device, index in indices.items():
            self.holders[boxes.of_index(index, array.shape)].append(device.process_index)
        held = (each for each in array.addressable_shards if each.device in indices)
        own = {boxes.of_index(each.index, array.shape): each for each in held}
        self._own = {box: np.asarray(own[box].data) for box in sorted(own, key=boxes.corner_of)}
        if len(self.holders) > 1 and not array.is_fully_addressable:
            group.barrier()
            _check_that_all_have(array)

    def collect(self, wanted: Mapping[int, Sequence[Box]]) -> list[Array]:
        """Takes the boxes that each process wants, and gives the values of this one's.

        All processes of the group call it with the same argument. A box that lies inside a shard
        of this process is not copied.
        """
        own_process = self.group.process
        values, received = [], collections.defaultdict(list)
        for box in wanted.get(own_process, ()):
            shards = list(self._overlapping(box))
            if len(shards) == 1 and shards[0] in self._own:
                values.append(boxes.view(self._own[shards[0]], shards[0], box))
                continue
            values.append(np.empty(boxes.shape_of(box), self.dtype))
            for shard in shards:
                common = boxes.intersection(box, shard)
                piece = boxes.view(values[-1], box, common)
                if shard in self._own:
                    piece[...] = boxes.view(self._own[shard], shard, common)
                else:
                    received[self._sender(shard, own_process)].append(piece)

        @functools.cache  # The exchange sees by their identity that two messages are the same.
        def message(parts: tuple[tuple[Box, Box], ...]) -> list[Array]:
            return [boxes.view(self._own[shard], shard, common) for shard, common in parts]

        sent = {
            to: message(tuple(self._owed(to, their_boxes)))
            for to, their_boxes in wanted.items()
            if to != own_process
        }
        exchange(self.group, sent, received)
        return values

    def _overlapping(self, box: Box) -> Iterator[Box]:
        """Gives the shards that have a part of it, in C order."""
        if not boxes.size_of(box):
            return iter(())
        spans = (
            [range(at, at + size) for at in range(span.start // size * size, span.stop, size)]
            for span, size in zip(box, self.shard_shape, strict=True)
        )
        return itertools.product(*spans)

    def _sender(self, shard: Box, to: int) -> int:
        holders = self.holders[shard]
        return to if to in holders else holders[to % len(holders)]

    def _owed(self, to: int, wanted: Sequence[Box]) -> Iterator[tuple[Box, Box]]:
        """The shards of this process, and the parts of them, that it sends to that one."""
        for box, shard in itertools.product(wanted, self._own):
            common = boxes.intersection(box, shard)
            if all(common) and self._sender(shard, to) == self.group.process:
                yield shard, common


def _check_that_all_have(array: jax.Array) -> None:
    """Ends the job if another rank has come with another array, as any computation would.

    Ranks compare the arrays that a computation takes. The exchange shows them only its buffers, so
    this computation takes the array, though all that it does is a sum of zeros.
    """
    devices: list[jax.Device] = list(array.sharding.devices_indices_map(array.shape))
    if array.addressable_shards and ragged.is_served(devices[0].client):
        mesh = Mesh(np.array(devices), AXIS)
        each = NamedSharding(mesh, PartitionSpec(AXIS))
        with contexts.using_mesh(mesh), jax.disable_jit(False):
            zeros = jax.make_array_from_callback((len(devices),), each, lambda _: np.zeros(1, "i4"))
            _fetch_values(array, zeros).block_until_ready()


@functools.partial(jax.jit, keep_unused=True)
def _fetch_values(array: jax.Array, zeros: jax.Array) -> jax.Array:
    return zeros.sum()
