"""Lets JAX's compilation cache serve every rank.

JAX's key on a CPU depends on the process, and only process 0 writes. Here every rank with the
same kind of CPU takes process 0's key, and an entry is written by the first rank that has it.
"""

import contextvars
import functools
import inspect
import itertools
import os
import socket
import uuid
import warnings
import weakref
import zlib
from collections.abc import Callable
from typing import Any

import jax

from jaxmpi._bootstrap import settings
from jaxmpi._jax import changes
from jaxmpi._jax.private import compilation_cache, distributed, names
from jaxmpi._runtime import local_sockets
from jaxmpi._runtime.job import Job

# What a compiler goes by, as x86-64 and aarch64 call it.
_FACTS_OF_CPU = (
    "vendor_id",
    "cpu family",
    "model",
    "flags",
    "CPU implementer",
    "CPU part",
    "Features",
)

# For each client, what stands for its devices in a key.
_clients: "weakref.WeakKeyDictionary[Any, bytes]" = weakref.WeakKeyDictionary()
_for_devices: contextvars.ContextVar[bytes | None] = contextvars.ContextVar("devices", default=None)


def share_for(client: Any, job: Job) -> None:
    """All ranks call this together."""
    if name := names.missing_for_cache():
        return settings.explain(f"the compilation cache is not shared: this JAX lacks {name}")
    try:
        kind, own = _kind_of_cpu(), compilation_cache.devices_in_cache_key(client).hex()
    except (AttributeError, TypeError) as error:  # A newer JAX may take other arguments there.
        return settings.explain(f"the compilation cache is not shared: {error}")
    first_kind, first = job.world.broadcast_json([kind, own], job.coordinator_rank)
    _clients[client] = bytes.fromhex(first if kind and kind == first_kind else own)
    _install()


@functools.cache
def _install() -> None:
    changes.CACHE_KEY.wrap_call(_key, "compile_options", "devices", "backend")
    changes.CACHE_KEY_OF_DEVICES.wrap(_hash_devices)
    changes.CACHE_WRITE.wrap(_write)
    changes.CACHE_PUT.wrap(_put_whole)


def _key(original: Callable[..., str], options: Any, devices: Any, client: Any) -> str:
    """A loaded program runs on the devices that its caller names, not on those of its writer."""
    if client not in _clients:
        return original()
    context = contextvars.copy_context()
    context.run(_for_devices.set, _clients[client])
    return context.run(
        original, compile_options=compilation_cache.as_on_process_zero(options, devices, client)
    )


def _kind_of_cpu() -> str:
    with open("/proc/cpuinfo") as file:
        first_core = itertools.takewhile(str.strip, file)
        facts = [line for line in first_core if line.partition(":")[0].strip() in _FACTS_OF_CPU]
    return "".join(facts)


def _hash_devices(original: Callable[..., None], digest: Any, *args: Any, **kwargs: Any) -> None:
    if shared := _for_devices.get():
        digest.update(shared)
    else:
        original(digest, *args, **kwargs)


def _write(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    key, seconds, client = given["cache_key"], given["compile_time_secs"], given["backend"]
    file = (
        compilation_cache.file_in_cache(compilation_cache.cache_of(client), key)
        if client in _clients
        else None
    )
    if file is None or distributed.distributed_state().process_id == 0:
        return original(*args, **kwargs)
    if seconds < compilation_cache.least_seconds_for_cache() or given.get("host_callbacks"):
        return None
    # Process 0 ignores claims, so one that a killed job has left keeps no common program out.
    claim = file.with_name(f"{key}.claim")
    try:
        with socket.socket(socket.AF_UNIX) as turn:
            # One rank of a node is enough to ask a shared file system.
            name = f"jaxmpi-cache-{os.getuid()}-{zlib.crc32(bytes(file))}"
            if not local_sockets.takes(turn, name) or file.exists() or claim.exists():
                return None
            claim.touch(exist_ok=False)
            try:
                name, executable = given["module_name"], given["executable"]
                compilation_cache.put_in_cache(key, name, executable, client, seconds)
            finally:
                claim.unlink(missing_ok=True)
    except (FileExistsError, PermissionError):
        pass  # Another rank writes it, or nobody can.
    except (OSError, jax.errors.JaxRuntimeError) as error:
        warnings.warn(f"cannot add {file} to the compilation cache: {error}", stacklevel=1)


def _put_whole(original: Callable[..., None], cache: Any, key: str, value: bytes) -> None:
    """Other ranks may look for the entry while it is being written."""
    file, draft_key = compilation_cache.file_in_cache(cache, key), f"draft-{uuid.uuid4().hex}"
    draft = compilation_cache.file_in_cache(cache, draft_key)
    if file is None or draft is None or file.exists():
        return original(cache, key, value)
    try:
        original(cache, draft_key, value)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
