"""What each format gives to `load`."""

import importlib
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType, ModuleType
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from jaxmpi._jax.files.boxes import Array, Box, Shape

_MOST_LISTED = 12


class Dataset(NamedTuple):
    shape: Shape
    dtype: np.dtype
    # Fills an array of that type, in C order, with the values of a box that is not empty.
    read: Callable[[Box, Array], None]
    attributes: Mapping[str, npt.ArrayLike] = MappingProxyType({})
    chunks: Shape | None = None
    is_transposed: bool = False  # In Fortran's order, `read` takes the axes in reverse.


def library(name: str, least: tuple[int, int], requirement: str) -> ModuleType:
    remedy = f"Run `pip install '{requirement}'`."
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise type(error)(f"this format needs {name} ({error}). {remedy}") from error
    if tuple(map(int, re.findall(r"\d+", module.__version__)[:2])) < least:
        wanted = ".".join(map(str, least))
        raise ImportError(f"this format needs {name} {wanted}, not {module.__version__}. {remedy}")
    return module


def made_up_axes(shape: Shape) -> list[str]:
    """xarray cannot open a group in which an axis has no name, or one name has two sizes."""
    return [f"dim_{axis}_{size}" for axis, size in enumerate(shape)]


def only_one(datasets: Mapping[str, bool]) -> str:
    """Takes each name, and whether that is a coordinate, which only labels the others' axes."""
    names = [name for name, is_coordinate in datasets.items() if not is_coordinate]
    if not datasets:
        raise ValueError("it holds no datasets. For one behind a link, pass its name=.")
    if len(names := names or list(datasets)) != 1:
        raise ValueError(f"it holds {listed(datasets)}. Pass name= to pick one.")
    return names[0]


def not_found(name: str, datasets: Mapping[str, bool]) -> KeyError:
    return KeyError(f"it has no dataset {name!r}. It holds {listed(datasets)}.")


def listed(datasets: Mapping[str, bool]) -> str:
    shown = ", ".join(map(repr, sorted(datasets)[:_MOST_LISTED]))
    more = f" and {len(datasets) - _MOST_LISTED} more" * (len(datasets) > _MOST_LISTED)
    return shown + more or "no datasets"
