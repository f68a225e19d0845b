"""The processes that load, save or gather one array, and how they agree on facts and on errors.

They talk through small JAX programs on one device each, so every backend can serve them.
"""

import contextlib
import functools
import json
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi._jax.files.boxes import Array
from jaxmpi._jax.files.errors import Failure
from jaxmpi._jax.private import contexts

AXIS = "jaxmpi_files"

# Every agreement is the same all-reduce, so that a process that has failed meets the others in
# whichever comes next. Its words say who has failed, whether any has not, and what is shared.
_FAILED, _SUCCEEDED, _SHARED = 0, 1, 2
_WORDS = 2048
_MOST_CHARACTERS = 1500  # Of a message. A character is one word.


class _AnotherHasFailed(Exception):
    """Its argument is the agreement that has told of the failure."""


class Group:
    """A process that has none of the devices forms a group of its own."""

    def __init__(self, devices: Iterable[jax.Device] = ()) -> None:
        ordered = sorted(devices, key=lambda device: device.id, reverse=True)
        self._devices = {device.process_index: device for device in ordered}
        self.process = jax.process_index()
        self.processes = sorted(self._devices) if self.process in self._devices else [self.process]
        self.leader = self.processes[0]
        self.is_leader = self.process == self.leader

    @contextlib.contextmanager
    def sharing_errors(self, heading: str) -> Iterator[contextlib.ExitStack]:
        """If the block raises on any process, it raises one jaxmpi.Error on all of them.

        The others leave the block at their next agreement. So in the block, every other collective
        must directly follow an agreement, with nothing that can fail in between.

        It gives a stack for cleaning up. After an error, that is closed when all have left the
        block, and before any of them raises.
        """
        own = None
        # A script may ask for values while JAX traces it, and may have forbidden transfers.
        with jax.core.eval_context(), jax.transfer_guard("allow"), contextlib.ExitStack() as stack:
            try:
                yield stack
                return self.barrier()
            except _AnotherHasFailed as other:
                (agreed,) = other.args
            except Exception as error:
                own = error
                agreed = self._all_reduce([self.processes[-1] + 1 - self.process])
            with contextlib.suppress(OSError):  # The first error is the one to report.
                stack.close()
            first, text = self.processes[-1] + 1 - agreed[_FAILED], ""
            if own and self.process == first:
                failure = Failure.of(own)
                place = f" on rank {first} ({socket.gethostname()})" * bool(agreed[_SUCCEEDED])
                text = f"{json.dumps(failure[:2])}\n{heading}{place}: {failure.message}"
            facts, _, message = self.share(text).partition("\n")
        kind, number = json.loads(facts)
        raise Failure(kind, number, message).as_error() from own

    def barrier(self) -> None:
        self._agree([])

    def maximum(self, number: int) -> int:
        """Gives the greatest of the processes' numbers, which must be from 0 to 2**31 - 1."""
        return int(self._agree([number])[0])

    def share(self, text: str) -> str:
        """One process passes a short text, the others pass an empty one, and all get it."""
        characters = self._agree(list(map(ord, text[:_MOST_CHARACTERS])))
        return "".join(map(chr, characters[characters > 0].tolist()))

    def check_same(self, facts: str) -> None:
        """Returns only once all are known to have the same."""
        leaders = self.share(facts * self.is_leader)
        if facts[:_MOST_CHARACTERS] != leaders:
            raise ValueError(
                f"it has {facts}, but rank {self.leader} has {leaders}. Pass the same arguments "
                "on all ranks, and use a folder that all nodes see."
            )
        self.barrier()

    def _agree(self, numbers: Sequence[int]) -> Array:
        agreed = self._all_reduce([0, 1, *numbers])
        if agreed[_FAILED]:
            raise _AnotherHasFailed(agreed)
        return agreed[_SHARED:]

    def _all_reduce(self, numbers: Sequence[int]) -> Array:
        words = np.zeros(_WORDS, np.int32)
        words[: len(numbers)] = numbers
        return words if len(self.processes) == 1 else self.run(agree_on_array, words)

    @functools.cached_property
    def mesh(self) -> Mesh:
        """It has CPU devices unless JAX_PLATFORMS leaves those out, as the data is on the host."""
        devices = self._devices
        if devices[self.process].platform != "cpu":
            with contextlib.suppress(RuntimeError):
                devices = {each.process_index: each for each in reversed(jax.devices("cpu"))}
        return Mesh(np.array([devices[process] for process in self.processes]), AXIS)

    def run(self, function: Callable[..., jax.Array], *arrays: Array) -> Array:
        """Applies a function with collectives along AXIS to each process's own arrays."""
        sharding = NamedSharding(self.mesh, PartitionSpec(AXIS))

        def stacked(own: Array) -> jax.Array:
            shape = len(self.processes), *own.shape
            return jax.make_array_from_callback(shape, sharding, lambda _: own[None])

        with contexts.using_mesh(self.mesh), jax.disable_jit(False):
            result = _on_each_process(function, self.mesh)(*map(stacked, arrays))
        return np.asarray(result.addressable_data(0))[0, ...]


def agree_on_array(words: jax.Array) -> jax.Array:
    """Profiles and reports of hangs show this name."""
    reduced: jax.Array = lax.pmax(words, AXIS)
    return reduced


@functools.lru_cache(maxsize=256)
def _on_each_process(function: Callable[..., jax.Array], mesh: Mesh) -> Callable[..., jax.Array]:
    def on_rows(*rows: jax.Array) -> jax.Array:
        return function(*(row[0] for row in rows))[None]

    on_rows.__name__ = f"jaxmpi.{function.__name__}"
    specs = PartitionSpec(AXIS)
    mapped = jax.shard_map(on_rows, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)
    return jax.jit(mapped)
