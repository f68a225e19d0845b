"""What happens when a script asks for the values of an array that spans processes.

np.asarray, device_get, tolist and the like all come to one property of JAX's arrays.
"""

import collections
import functools
import os
import sys
from collections.abc import Callable, Iterator

import jax
import numpy as np

from jaxmpi._jax import changes
from jaxmpi._jax.private import dispatch
from jaxmpi._runtime.report import places, whole_arrays

_REMEDY = (
    "To get its values, call jaxmpi.gather(array) on all ranks. To write them to a file, call "
    "jaxmpi.save(path, array). A script that knows of no ranks can ask for them as it is, under "
    "`jaxmpi run --initialize`."
)


@functools.cache
def install(*, all_ranks_ask: bool) -> None:
    changes.ARRAY_VALUE.wrap_property(_gather_or_fetch if all_ranks_ask else _fetch)
    if all_ranks_ask:
        changes.ITERATE_ARRAY.wrap(_iterate)
        for change in changes.PRINT_ARRAY.each():
            change.wrap(_print)


def _fetch(original: Callable[[jax.Array], np.ndarray], array: jax.Array) -> np.ndarray:
    try:
        return original(array)
    except RuntimeError as error:
        if dispatch.SPANS_PROCESSES in str(error):
            error.args = (f"{error} {_REMEDY}",)
        raise


def _gather_or_fetch(original: Callable[[jax.Array], np.ndarray], array: jax.Array) -> np.ndarray:
    if dispatch.cached_values(array) is None and _needs_gathering(array):
        dispatch.cache_values(array, _gather(array))
    return _fetch(original, array)


def _iterate(
    original: Callable[[jax.Array], Iterator[jax.Array]], array: jax.Array
) -> Iterator[jax.Array]:
    """An assertion in JAX refuses `u, v = array` if that spans processes."""
    if _needs_gathering(array):
        return map(jax.device_put, np.asarray(array))
    return original(array)


def _print(original: Callable[..., str], array: jax.Array, *options: str) -> str:
    """Printing never communicates, as it is what a script most often does on one rank alone."""
    if _needs_gathering(array):
        return f"Array(shape={array.shape}, dtype={array.dtype})"
    return original(array, *options)


def _needs_gathering(array: jax.Array) -> bool:
    """The answer is the same on all processes, so one that has every shard takes part too."""
    if array.is_fully_addressable or array.is_deleted():
        return False
    if array.is_fully_replicated:
        return dispatch.only_holder(array) is not None
    return _some_process_lacks_a_shard(array.sharding, array.shape)


@functools.lru_cache(maxsize=1024)
def _some_process_lacks_a_shard(sharding: jax.sharding.Sharding, shape: tuple[int, ...]) -> bool:
    held = collections.defaultdict(set)
    device: jax.Device
    for device, index in sharding.devices_indices_map(shape).items():
        held[device.process_index].add(tuple(cut.start for cut in index))
    if len(held) == 1:  # The one that holds it sees an ordinary array, and would not take part.
        return False
    shards = set().union(*held.values())
    return any(held[process] != shards for process in range(jax.process_count()))


def _gather(array: jax.Array) -> np.ndarray:
    from jaxmpi._jax.files import gathering, group, shards

    device: jax.Device = next(iter(array.sharding.device_set))
    everyone = group.Group(jax.devices(device.platform))
    frame = places.in_script(sys._getframe())
    line = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
    if array.nbytes >= whole_arrays.least_of_interest():
        type = f"{array.dtype}[{','.join(map(str, array.shape))}]"
        asked = whole_arrays.WholeArray(array.nbytes, type, "asked", line)
        whole_arrays.note([asked], is_rank_zero=everyone.is_leader)
    with everyone.sharing_errors("the array's values cannot be gathered"):
        shards.check_has_values(array)
        values = gathering.gathered_on(everyone.processes, array, everyone)
    assert values is not None, "every process is a receiver"
    return values
