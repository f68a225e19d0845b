"""What each format gives to `save`."""

import abc
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from jaxmpi._jax.files.boxes import Shape
from jaxmpi._jax.files.shards import Shards

Block = TypeVar("Block")

# A process writes so much at a time, which bounds the memory for what others send it.
BLOCK_BYTES = 16 << 20


class Writer(abc.ABC):
    """Writes one array. Every process has one, and calls `write`. The rest is for the leader."""

    target: Path  # The file or folder that is replaced, behind any symbolic links.

    def __init__(self, path: Path, name: str | None, shape: Shape, shards: Shards) -> None:
        self.path, self.name, self.shape, self.shards = path, name, shape, shards
        self.target = path.resolve()

    def prepare(self) -> None:  # noqa: B027
        """Makes the folder in which the target lies, if that is a part of the format."""

    @abc.abstractmethod
    def create(self, draft: Path) -> int:
        """Writes all but the values. It gives their offset, if they lie in one file."""

    @abc.abstractmethod
    def write(self, draft: Path, offset: int) -> None:
        """Writes this process's share of the values, and puts it on disk."""

    @abc.abstractmethod
    def commit(self, draft: Path) -> None:
        """Puts the draft in the target's place."""


def in_rounds(blocks: Mapping[int, Sequence[Block]]) -> Iterator[dict[int, Block]]:
    """Takes each process's blocks, and gives the first of each, then the second, and so on."""
    for row in itertools.zip_longest(*blocks.values()):
        yield {at: block for at, block in zip(blocks, row, strict=True) if block is not None}
