"""The large arrays that every device holds whole, so that more ranks give them no room."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

from jaxmpi._bootstrap import settings
from jaxmpi._runtime import tuning
from jaxmpi._runtime.report import words

MOST = 8
LEAST_BYTES = 64 << 10

REMEDIES = {
    "gathered": "Split another axis than the one that this line works along, or use shard_map.",
    "factored": "Install ScaLAPACK (see `jaxmpi doctor`), and use one device of every rank.",
    "serial": "Shard only the axes of a batch, or use eigh if the matrix is Hermitian.",
    "summed": "Shard the result with jax.lax.with_sharding_constraint, or split another axis.",
    "looked up": "Shard the indices, or the result with jax.lax.with_sharding_constraint.",
    "callback": "Pass it less, or call it inside a shard_map, where each device passes its shard.",
    "branch": "It takes no memory until that branch is taken.",
    "returned": "Pass out_shardings to jax.jit.",
    "uneven": "JAX returns only equal shards. Pad it, or use it inside the same function.",
    "given": "Shard it with jax.device_put or jax.make_array_from_callback.",
    "asked": "Ask for a slice of it, or use jaxmpi.gather or jaxmpi.save.",
    "constant": "Shard it, and pass it to the function as an argument.",
}
_VERBS = {
    "asked": "whose values the script asks for",
    "constant": "a constant",
    "factored": "made whole for LAPACK",
    "serial": "made whole for a routine that cannot run on shards",
    "callback": "made whole for a callback",
    "branch": "made whole for a callback in a branch",
    "uneven": "which the devices do not divide, returned",
}


class WholeArray(NamedTuple):
    bytes: int
    type: str  # "float32[64,64]"
    how: str  # A key of REMEDIES.
    line: str  # "job.py:12", or empty if the program's own is all that is known.
    program: str = ""

    @property
    def is_certain(self) -> bool:
        """Most branches with a callback report an error, and are never taken."""
        return self.how != "branch"

    def __str__(self) -> str:
        verb = _VERBS.get(self.how, self.how)
        link = {"returned": "by", "uneven": "by", "given": "to"}.get(self.how, "in")
        place = verb + f" at {self.line}" * bool(self.line)
        place += f" {link} {self.program}" * bool(self.program)
        return words.one_line(f"{self.type}, {place}")


_lock = threading.Lock()
_largest: list[WholeArray] = []


def least_of_interest() -> int:
    return LEAST_BYTES if settings.profile() else _most_unasked() + 1


def _most_unasked() -> int:
    return tuning.value("whole_array_bytes")


def largest_of(arrays: Iterable[WholeArray]) -> list[WholeArray]:
    """Those that are certain to be whole come first."""
    return sorted(set(arrays), key=lambda each: (each.is_certain, each), reverse=True)[:MOST]


def note(arrays: Iterable[WholeArray], *, is_rank_zero: bool) -> None:
    with _lock:
        was_said = any(map(_is_worth_a_line, _largest))
        _largest[:] = largest_of([*_largest, *arrays])
        if is_rank_zero and not was_said and any(map(_is_worth_a_line, _largest)):
            settings.say(
                f"every device holds all {words.size(_largest[0].bytes)} of {_largest[0]}. "
                f"{REMEDIES[_largest[0].how]} JAXMPI_PROFILE=FOLDER lists other such arrays."
            )


def _is_worth_a_line(array: WholeArray) -> bool:
    return array.is_certain and array.bytes > _most_unasked()


def noted() -> list[WholeArray]:
    with _lock:
        return list(_largest)
