"""The GPU runtimes' own rules for their *_VISIBLE_DEVICES variables."""

import re
from collections.abc import Mapping, Sequence

from ..errors import Error


def visible_gpus(vendor: str, environ: Mapping[str, str], present: Sequence[str]) -> list[int]:
    """Which GPUs a process sees, in its own order, as indices into `present`.

    `vendor` is "rocm" or "cuda", `environ` the process's variables, and `present` the UUIDs of the
    machine's GPUs in the driver's order.
    """
    name = vendor.strip().lower()
    if name == "cuda":
        return _cuda(environ.get("CUDA_VISIBLE_DEVICES"), present)
    if name != "rocm":
        raise Error(f"vendor={vendor!r} is unknown. Pass 'rocm' or 'cuda'.")
    left = _rocr(environ.get("ROCR_VISIBLE_DEVICES"), present)
    value = environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES"))
    return [left[index] for index in _hip(value, [present[index] for index in left])]


def _by_index(entry: str, present: Sequence[str]) -> int | None:
    return int(entry) if re.fullmatch("[0-9]{1,9}", entry) and int(entry) < len(present) else None


def _by_prefix(entry: str, present: Sequence[str]) -> int | None:
    found = [index for index, uuid in enumerate(present) if uuid.upper().startswith(entry.upper())]
    return found[0] if len(found) == 1 and len(entry) > len("GPU-") else None


def _rocr(value: str | None, present: Sequence[str]) -> list[int]:
    """An invalid or repeated entry ends the list."""
    if value is None:
        return list(range(len(present)))
    seen: list[int] = []
    for entry in map(str.strip, value.split(",")):
        index = (_by_prefix if entry.upper().startswith("GPU-") else _by_index)(entry, present)
        if index is None or index in seen:
            break
        seen.append(index)
    return seen


def _hip(value: str | None, present: Sequence[str]) -> list[int]:
    """An invalid entry ends the list, and a repeated one is skipped. Even a space is invalid."""
    if value is None:
        return list(range(len(present)))
    numbers = {str(index): index for index in range(len(present))}
    seen: list[int] = []
    for entry in value.split(","):
        index = _by_prefix(entry, present) if entry.startswith("GPU-") else numbers.get(entry)
        if index is None:
            break
        if index not in seen:
            seen.append(index)
    return seen


def _cuda(value: str | None, present: Sequence[str]) -> list[int]:
    """An invalid entry ends the list, as does one of another kind. A repeated one voids it."""
    if value is None:
        return list(range(len(present)))
    by_uuid = value.strip().startswith(("GPU-", "MIG-"))
    seen: list[int] = []
    for entry in map(str.strip, value.split(",")):
        if by_uuid:
            index = _by_prefix(entry, present)
        else:
            digits = re.match(r"\+?([0-9]+)", entry)  # The driver ignores what follows a number.
            index = _by_index(digits[1], present) if digits else None
        if index is None:
            break
        if index in seen:
            return []
        seen.append(index)
    return seen
