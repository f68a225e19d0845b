"""Ranks, sizes and programs, as a report names them."""

import itertools
from collections.abc import Iterable

_MOST_RANGES = 16
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_DASH = "\N{EN DASH}"


def ranks(numbers: Iterable[int]) -> str:
    ordered = sorted(numbers)
    runs = [
        [rank for _, rank in run]
        for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    ]
    shown = [f"{run[0]}{_DASH}{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_MOST_RANGES]]
    rest = sum(map(len, runs[_MOST_RANGES:]))
    return f"rank{'s' * (len(ordered) > 1)} {', '.join(shown)}" + f" and {rest} more" * bool(rest)


def size(count: float) -> str:
    power = min(len(_UNITS) - 1, max(0, int(count).bit_length() - 1) // 10)
    return f"{count / 1024**power:.{min(power, 1)}f} {_UNITS[power]}"


def one_line(text: str) -> str:
    """A name may hold anything, such as a newline or a terminal's escape."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def split_program(name: str) -> tuple[str, str]:
    """The native code knows a program as "`function` (place, on types)"."""
    function, _, details = name.rpartition("` (")
    return function[1:], details[:-1]
