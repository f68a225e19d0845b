"""The hooks by which pairing sees where each call comes from: its line, thread and arrays.

xla_overlay/pairing/python/hooks.cc has their native half. Nothing here depends on how a collective
reaches jaxmpi.
"""

import dis
import functools
import hashlib
import inspect
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import CodeType
from typing import Any

import jax
import numpy as np

from jaxmpi import _native
from jaxmpi._jax import changes
from jaxmpi._jax.compiler.identity.digest import digest
from jaxmpi._jax.private import dispatch
from jaxmpi._runtime.report import places

_MOST_BYTES_READ = 1 << 20
_RETURN, _RAISE = -1, -2
_ENDS = {
    "RETURN_VALUE": _RETURN,
    "RETURN_CONST": _RETURN,
    "RAISE_VARARGS": _RAISE,
    "RERAISE": _RAISE,
}

_are_wanted = False
_takes_turns = False

_Jump = tuple[int, int, bool, bool, int]


def are_wanted() -> bool:
    return _are_wanted


@functools.cache
def watch_threads() -> None:
    global _are_wanted
    _are_wanted = True
    _native.read_script_with(_describe, _name_of_own_thread)
    changes.START_THREAD.wrap(_start)
    changes.SUBMIT.wrap(_submit)


def note_that_runs_take_turns() -> None:
    """As they do with several devices a rank, in reduced mode, or with one thread of XLA's."""
    global _takes_turns
    _takes_turns = True


@functools.cache
def watch_calls_and_arrays() -> None:
    _native.watch_arrays(dispatch.array_type(), dispatch.flatten_for_dispatch())
    for kind in dispatch.types_of_compiled_functions():
        _native.watch_calls_of(kind)
    changes.CALL_COMPILED.wrap(_call_compiled)
    changes.BUILD_ARRAY.wrap(_build_array)
    changes.PLACE_ARRAY.wrap(_place_array)


def _describe(code: CodeType) -> tuple[str, bool, bool, int, list[_Jump]]:
    """Its file is no part of its digest, as a notebook's differs between ranks."""
    path = code.co_filename
    is_skipped = path.startswith(dispatch.own_folders())
    return (
        os.path.basename(path).encode(errors="replace").decode(),
        is_skipped,
        places.is_installed(path),
        digest(code.co_qualname, code.co_firstlineno, code.co_code),
        [] if is_skipped else _jumps(code),
    )


def _jumps(code: CodeType) -> list[_Jump]:
    steps = [
        (step.offset, _ENDS.get(step.opname, step.argval), step.opname)
        for step in dis.get_instructions(code)
        if step.opcode in dis.hasjrel or step.opname in _ENDS
    ]
    last_jump_to = {target: offset for offset, target, _ in steps}
    return [
        (
            offset,
            target,
            "_IF_" in name or name in ("FOR_ITER", "SEND"),
            name == "FOR_ITER",
            last_jump_to[target],
        )
        for offset, target, name in steps
    ]


def _name_of_own_thread() -> int:
    """For one that was not started under `_start`."""
    own = threading.get_ident()
    if own == threading.main_thread().ident:
        return _native.MAIN_THREAD
    return digest([thread.name for thread in threading.enumerate() if thread.ident == own])


def _as_new_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    thread = _native.NewThread()

    def run(*args: Any, **kwargs: Any) -> Any:
        thread.enter()
        try:
            return function(*args, **kwargs)
        finally:
            thread.leave()

    return run


def _start(original: Callable[..., None], thread: Any) -> None:
    if thread.ident is None:
        run = _as_new_thread(thread.run)

        def run_once() -> None:
            del thread.run  # Or the thread would keep itself alive.
            run()

        thread.run = run_once
    original(thread)


def _submit(
    original: Callable[..., Any], pool: Any, task: Any, /, *args: Any, **kwargs: Any
) -> Any:
    return original(pool, _as_new_thread(task) if _runs_here(pool) else task, *args, **kwargs)


def _runs_here(pool: ThreadPoolExecutor) -> bool:
    """From Python 3.14, a subclass may have its tasks run elsewhere, by a context of its own.

    InterpreterPoolExecutor sends them to other interpreters, where a closure of ours cannot go.
    """
    own, plain = (
        inspect.getattr_static(kind, "prepare_context", None)
        for kind in (type(pool), ThreadPoolExecutor)
    )
    return own is plain


def _call_compiled(
    original: Callable[..., Any], executable: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """How JAX calls a program that was compiled ahead of time, if it has a callback."""
    returned = []

    def call(*args: Any, **kwargs: Any) -> Any:
        returned.extend(original(executable, *args, **kwargs))
        return returned[0]

    _native.call_and_watch(call, args, kwargs)
    return tuple(returned)


def _build_array(original: Callable[..., None], array: Any, /, *args: Any, **kwargs: Any) -> None:
    original(array, *args, **kwargs)
    _note_built(array)


def _place_array(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    array = original(*args, **kwargs)
    _note_built(array)
    return array


def _note_built(array: Any) -> None:
    if not array.is_fully_addressable:
        _native.note_built(
            array, _kind_of(array.shape, array.dtype, array.sharding), _data_of(array)
        )


def _data_of(array: Any) -> int:
    """Threads that must take turns may do so in any order if their data is the same."""
    is_large = array.size * array.dtype.itemsize > _MOST_BYTES_READ
    if not _takes_turns or threading.active_count() == 1 or is_large or not array.is_ready():
        return 0
    with jax.transfer_guard("allow"):
        parts = [shard.data for shard in array.addressable_shards]
        return digest(*(hashlib.sha256(np.asarray(part).tobytes()).digest() for part in parts))


@functools.lru_cache(maxsize=1024)
def _kind_of(shape: tuple[int, ...], dtype: Any, sharding: Any) -> int:
    return digest(shape, str(dtype), sorted(device.id for device in sharding.device_set))
