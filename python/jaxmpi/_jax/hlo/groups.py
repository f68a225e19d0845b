"""The groups of a collective, from the text that XLA prints for them."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from jaxmpi._jax.hlo.outline import numbers


def members(groups: str, devices: int) -> list[list[int]]:
    """Each group's places in the program's list of devices. XLA has three ways to write them."""
    if not numbers(groups):
        return [list(range(devices))]
    if groups.startswith("{"):
        return [numbers(group) for group in groups.split("},")]
    if groups.startswith("["):
        shape, _, order = groups.partition("<=")
        return [list(map(int, row)) for row in _order(order).reshape(numbers(shape))]
    mesh, _, along = groups.rpartition(" {")
    sizes = {name: int(size) for name, size in re.findall(r"'(.*?)'=(\d+)", mesh)}
    ids = _order(mesh.partition("device_ids=(")[2] or f"[{devices}]")
    rows = np.zeros(1, int)
    starts = np.arange(devices)
    for name, before, part in re.findall(r"'(.*?)'(?::\((\d+)\)(\d+))?", along):
        size = int(part or sizes[name])
        slower = list(sizes.values())[: list(sizes).index(name)]
        stride = devices // (math.prod(slower) * int(before or 1) * size)
        rows = (rows[:, None] + stride * np.arange(size)).ravel()
        starts = starts[starts // stride % size == 0]
    return [list(map(int, ids[start + rows])) for start in starts]


def _order(text: str) -> NDArray[np.intp]:
    """Either a list, or "[2,3]T(1,0)": 0 to 5 in that shape, transposed."""
    if not text.startswith("["):
        return np.array(numbers(text))
    shape, _, axes = text.partition("T")
    sizes = numbers(shape)
    counted = np.arange(math.prod(sizes)).reshape(sizes)
    return (counted.transpose(numbers(axes)) if axes else counted).ravel()
