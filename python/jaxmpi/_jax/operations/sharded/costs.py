"""What a step costs one device.

The prices are those of one core of a current server. They are fixed, and never measured in a job,
because all ranks must come to the same decision.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxmpi._runtime.report import words

NANOSECOND = 1e-9
_COPY = 0.15 * NANOSECOND  # For a byte.
_TRANSPOSE = 0.5 * NANOSECOND  # For a byte.
_FLOP = 0.02 * NANOSECOND  # In a product of large float32 matrices.
_MESSAGES_AT_ONCE = 8  # In an all-to-all.


class Link(NamedTuple):
    """Holds the prices of a connection between devices, in seconds."""

    byte: float
    message: float


NODE, NETWORK = Link(0.2 * NANOSECOND, 2e-6), Link(0.8 * NANOSECOND, 20e-6)


@dataclasses.dataclass(frozen=True)
class Cost:
    held: float = 0  # The most bytes at one time, beside the operands and the results.
    moved: float = 0  # The bytes that arrive from other devices.
    messages: float = 0  # Those that are awaited one after another.
    work: float = 0  # Seconds of computing.
    gathered: float = 0  # The bytes of the largest array that was in shards, and is replicated.

    def __add__(self, other: "Cost") -> "Cost":
        """Prices both steps, where the second starts while the first's arrays are still held."""
        return Cost(
            self.held + other.held,
            self.moved + other.moved,
            self.messages + other.messages,
            self.work + other.work,
            max(self.gathered, other.gathered),
        )

    def then(self, other: "Cost") -> "Cost":
        """Prices both steps, where the first has freed its arrays before the second starts."""
        return (self + other).holding(max(self.held, other.held))

    def __rmul__(self, times: float) -> "Cost":
        """Prices a step that is repeated in the same memory."""
        return Cost(
            self.held, times * self.moved, times * self.messages, times * self.work, self.gathered
        )

    def holding(self, held: float) -> "Cost":
        return dataclasses.replace(self, held=held)

    def seconds(self, link: Link) -> float:
        return self.work + self.moved * link.byte + self.messages * link.message

    def __str__(self) -> str:
        return (
            f"holds {words.size(self.held)}, moves {words.size(self.moved)} in "
            f"{math.ceil(self.messages)} messages, works {self.work * 1e3:.3g} ms"
        )


def nanoseconds(count: float) -> Cost:
    return Cost(work=count * NANOSECOND)


def copy(size: float) -> Cost:
    return Cost(work=size * _COPY)


def transpose(size: float) -> Cost:
    return Cost(work=size * _TRANSPOSE)


def flops(count: float, dtype: np.dtype) -> Cost:
    """Prices them at the speed of a product of matrices. A complex operation counts as one."""
    slowdown = max(1, dtype.itemsize / 4) * (2 if dtype.kind == "c" else 1)
    return Cost(work=count * slowdown * _FLOP)


def all_gather(shard: float, devices: int) -> Cost:
    if devices == 1:
        return Cost()
    size = shard * devices
    return Cost(size, size - shard, math.log2(devices), shard * _COPY, gathered=size)


def all_reduce(size: float, devices: int) -> Cost:
    if devices == 1:
        return Cost()
    return Cost(size, 2 * size * (1 - 1 / devices), math.log2(devices), size * _COPY)


def all_to_all(shard: float, devices: int) -> Cost:
    if devices == 1:
        return Cost()
    messages = max(math.log2(devices), devices / _MESSAGES_AT_ONCE)
    return Cost(shard, shard * (1 - 1 / devices), messages, shard / devices * _COPY)


def permute(size: float) -> Cost:
    return Cost(size, size, 1)
