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
    "summed": "Shard the result with jax.lax.with_sharding_constraint, or split another axis.",
    "returned": "Pass out_shardings to jax.jit.",
    "given": "Shard it with jax.device_put or jax.make_array_from_callback.",
    "constant": "Shard it, and pass it to the function as an argument.",
}


class WholeArray(NamedTuple):
    bytes: int
    type: str  # "float32[64,64]"
    how: str  # A key of REMEDIES.
    line: str  # "job.py:12", or empty if the program's own is all that is known.
    program: str = ""

    def __str__(self) -> str:
        verb = {"constant": "a constant", "factored": "made whole for LAPACK"}.get(
            self.how, self.how
        )
        link = {"returned": "by", "given": "to"}.get(self.how, "in")
        place = f"{verb}{f' at {self.line}' * bool(self.line)} {link} {self.program}"
        return words.one_line(f"{self.type}, {place}")


_lock = threading.Lock()
_largest: list[WholeArray] = []


def least_of_interest() -> int:
    return LEAST_BYTES if settings.profile() else _most_unasked() + 1


def _most_unasked() -> int:
    return tuning.value("whole_array_bytes")


def largest_of(arrays: Iterable[WholeArray]) -> list[WholeArray]:
    return sorted(set(arrays), reverse=True)[:MOST]


def note(arrays: Iterable[WholeArray], *, is_rank_zero: bool) -> None:
    with _lock:
        before, _largest[:] = _largest[:1], largest_of([*_largest, *arrays])
        was_said = before and before[0].bytes > _most_unasked()
        if is_rank_zero and not was_said and _largest and _largest[0].bytes > _most_unasked():
            settings.say(
                f"every device holds all {words.size(_largest[0].bytes)} of {_largest[0]}. "
                f"{REMEDIES[_largest[0].how]} JAXMPI_PROFILE=FOLDER lists other such arrays."
            )


def noted() -> list[WholeArray]:
    with _lock:
        return list(_largest)
