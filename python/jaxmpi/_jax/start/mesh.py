"""Lets jax.make_mesh span nodes on the CPU."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh


def make_mesh(original: Callable[..., Mesh], *args: Any, **kwargs: Any) -> Mesh:
    """JAX counts each boot id as a slice, and refuses a mesh of several.

    The CPU client ignores JAX_PARTITION_INDEX, and scripts may use the slices to find the nodes,
    so they stay as they are.
    """
    try:
        return original(*args, **kwargs)
    except ValueError as error:
        call = inspect.signature(original).bind(*args, **kwargs)
        devices = call.arguments.get("devices")
        devices = jax.devices() if devices is None else devices
        if "multi-slice" not in str(error) or devices[0].platform != "cpu":
            raise
    shape, *others = call.args
    # A mesh of one device gets the axes' names and types exactly as JAX would give them.
    single = original((1,) * len(shape), *others, **{**call.kwargs, "devices": devices[:1]})
    grid = np.array(devices[: math.prod(shape)]).reshape(shape)
    return Mesh(grid, single.axis_names, single.axis_types)
