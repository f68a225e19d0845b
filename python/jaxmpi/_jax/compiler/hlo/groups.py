"""Which devices take part in a collective. A device is its place in the program's list."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmpi._jax.compiler.hlo import messages, proto
from jaxmpi._jax.compiler.hlo.graph import BROADCAST, PERMUTE, RAGGED, Instruction

_FIELDS = ("old_groups", "listed_groups", "iota_groups", "mesh_groups", "pairs")


class Grouping(NamedTuple):
    groups: Sequence[Sequence[int]]
    pairs: Sequence[Sequence[int]] = ()  # Sources and targets, by their places in a group.


class Groupings:
    """Holds the groupings of one program, each of which is worked out once."""

    def __init__(self, devices: int) -> None:
        self._devices = devices
        self._numbers: dict[tuple[bytes, bool, bool, bool], int] = {}
        self.all: list[Grouping] = []

    def number_of(self, collective: Instruction) -> int:
        message = collective.message
        fields = {field.name: v for field, v in message.ListFields() if field.name in _FIELDS}
        # Otherwise the ids are of replicas, of which a program from jax.jit has one.
        moves = collective.opcode in ("all-to-all", PERMUTE, RAGGED, BROADCAST)
        names_devices = message.has_global_ids or (moves and message.channel > 0)
        text = proto.message("Instruction", **fields).SerializeToString()
        key = text, names_devices, message.channel > 0, collective.opcode == BROADCAST
        if key not in self._numbers:
            self._numbers[key] = len(self.all)
            grouping = self._read(message, names_devices)
            self.all.append(_from_first(grouping) if collective.opcode == BROADCAST else grouping)
        return self._numbers[key]

    def number_of_all(self) -> int:
        if (everyone := Grouping([list(range(self._devices))], [])) not in self.all:
            self.all.append(everyone)
        return self.all.index(everyone)

    def __getitem__(self, collective: Instruction) -> Grouping:
        return self.all[self.number_of(collective)]

    def _read(self, message: messages.Instruction, names_devices: bool) -> Grouping:
        pairs, everyone = (
            [[each.source, each.target] for each in message.pairs],
            range(self._devices),
        )
        if names_devices:
            return Grouping(_listed(message) or [list(everyone)], pairs)
        return Grouping([list(everyone)] if message.channel > 0 else [[e] for e in everyone], pairs)


class ReplicaGroupings(Groupings):
    """Before jax 0.10, a pmap has a replica for each device."""

    def _read(self, message: messages.Instruction, names_devices: bool) -> Grouping:
        return super()._read(message, names_devices or not message.channel)


def _from_first(broadcast: Grouping) -> Grouping:
    """XLA names the source by putting it first. Sorted again, all sources share one group."""
    groups, source = [sorted(group) for group in broadcast.groups], broadcast.groups[0][0]
    return Grouping(groups, [[groups[0].index(source), each] for each in range(len(groups[0]))])


def _listed(message: messages.Instruction) -> list[list[int]]:
    if message.HasField("mesh_groups"):
        return _along_axes(message.mesh_groups.mesh, message.mesh_groups.axes)
    if message.HasField("iota_groups"):
        iota = message.iota_groups
        return list(_counted(iota).reshape(iota.count, iota.size).tolist())
    return [group.ids[:] for group in message.listed_groups.groups or message.old_groups]


def _counted(iota: messages.Iota | messages.IotaGroups) -> NDArray[np.intp]:
    counted = np.arange(math.prod(iota.dimensions)).reshape(iota.dimensions[:])
    return counted.transpose(iota.permutation[:]).ravel()


def _along_axes(mesh: messages.Mesh, along: Iterable[messages.AxisPart]) -> list[list[int]]:
    sizes = [axis.size for axis in mesh.axes]
    devices = math.prod(sizes)
    ids = _counted(mesh.iota) if mesh.HasField("iota") else np.array(mesh.ids or range(devices))
    rows, starts = np.zeros(1, int), np.arange(devices)
    for each in along:
        size = each.part.size or sizes[each.axis]
        stride = devices // (math.prod(sizes[: each.axis]) * (each.part.size_before or 1) * size)
        rows = (rows[:, None] + stride * np.arange(size)).ravel()
        starts = starts[starts // stride % size == 0]
    return list(ids[starts[:, None] + rows].tolist())
