"""The keys and files of JAX's compilation cache."""

import copy
import types
from pathlib import Path
from typing import Any

import numpy as np

from jaxmpi._jax.private.names import module_of


def as_on_process_zero(compile_options: Any, devices: Any, client: Any) -> Any:
    """A program for this process alone gets the devices in the same places of process 0."""
    assigned, devices = compile_options.device_assignment, list(getattr(devices, "flat", devices))
    local = {device: place for place, device in enumerate(client.local_devices())}
    if not assigned or not all(each in local for each in devices):
        return compile_options
    places = np.reshape([local[each] for each in devices], (assigned.replica_count(), -1))
    options = copy.deepcopy(compile_options)
    options.device_assignment = module_of("lib").xla_client.DeviceAssignment.create(places)
    return options


def devices_in_cache_key(client: Any) -> bytes:
    parts: list[bytes] = []
    digest = types.SimpleNamespace(update=parts.append)
    module_of("cache_key")._hash_accelerator_config(digest, np.array(client.local_devices()))
    return b"".join(parts)


def cache_of(client: Any) -> Any:
    return module_of("compilation_cache")._get_cache(client)


def file_in_cache(cache: Any, key: str) -> Path | None:
    """None if the cache is no plain folder: it has a lock, or is in a cloud."""
    if getattr(cache, "eviction_enabled", True) or "://" in str(cache.path):
        return None
    return Path(cache.path, key + module_of("lru_cache")._CACHE_SUFFIX)


def put_in_cache(key: str, name: str, executable: Any, client: Any, seconds: float) -> None:
    module_of("compilation_cache").put_executable_and_time(
        key, name, executable, client, int(seconds)
    )


def least_seconds_for_cache() -> float:
    return float(module_of("config").persistent_cache_min_compile_time_secs.value)
