"""The few exchanges that starting a job needs, whatever carries them."""

import abc
import json
from typing import Any


class Group(abc.ABC):
    """All members make each call together."""

    rank: int
    size: int
    launcher_rank: int  # The number by which the user knows this process.

    @abc.abstractmethod
    def allgather(self, mine: bytes) -> list[bytes]:
        """Every rank gets every rank's bytes, which must be equally long."""

    @abc.abstractmethod
    def gather(self, mine: bytes, root: int) -> list[bytes]:
        """The root gets every rank's bytes, of any length. The others get none."""

    @abc.abstractmethod
    def broadcast(self, data: bytes, root: int) -> bytes: ...

    @abc.abstractmethod
    def barrier(self) -> None: ...

    def allgather_json(self, mine: object) -> list[Any]:
        text = json.dumps(mine).encode()
        longest = max(int.from_bytes(size) for size in self.allgather(len(text).to_bytes(4)))
        return [json.loads(each) for each in self.allgather(text.ljust(longest))]

    def broadcast_json(self, value: object, root: int) -> Any:
        return json.loads(self.broadcast(json.dumps(value).encode(), root))
