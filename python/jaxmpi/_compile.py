"""Has programs for our CPU client rewritten while XLA compiles them."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jaxlib.version

from jaxmpi import _jax_internals
from jaxmpi.clusters import settings

_NAME = "jaxmpi"

_clients: "weakref.WeakSet[Any]" = weakref.WeakSet()
_lock = threading.Lock()
_compilations = 0


def rewrite_for(client: Any) -> None:
    _clients.add(client)
    _install()


@functools.cache
def _install() -> None:
    if name := _jax_internals.missing_for_rewrites():
        return settings.explain(f"programs are not rewritten: this JAX lacks {name}")
    _jax_internals.wrap_compile(_compile)
    _jax_internals.wrap_cache_key(_cache_key)


def _applies(client: Any, devices: int) -> bool:
    return devices > 1 and client in _clients


def _cache_key(original: Callable[[], str], client: Any, devices: int, _: Any) -> str:
    """Other backends cannot run what was rewritten, and may share the cache."""
    if not _applies(client, devices):
        return original()
    from jaxmpi import hlo

    return f"{original()}-{_NAME}{hlo.VERSION}"


def _compile(original: Callable[[], Any], client: Any, devices: int, options: Any) -> Any:
    if not _applies(client, devices):
        return original()
    from jaxmpi.hlo import all_to_all

    try:
        with _rewriting():
            try:
                with _jax_internals.without_pass(options, all_to_all.SPLITTING_PASS):
                    return original()
            except jax.errors.JaxRuntimeError as error:
                if all_to_all.NOT_IN_BLOCKS not in str(error):
                    raise
            return original()
    except jax.errors.JaxRuntimeError as error:
        if all_to_all.NOT_IN_BLOCKS in str(error):
            raise
        reason = str(error).strip().splitlines()[-1]
    executable = original()  # If the fault is the program's, this raises it again.
    settings.say(f"a program could not be rewritten, so its collectives may be slower: {reason}")
    return executable


@contextlib.contextmanager
def _rewriting() -> Iterator[None]:
    """XLA's hook is for the whole process, so it is set only while it is needed."""
    from jaxmpi import hlo

    global _compilations
    with _lock:
        if _compilations == 0:
            version = jaxlib.version.__version_info__
            _jax_internals.add_hlo_pass(_NAME, lambda program: hlo.rewrite(program, version))
        _compilations += 1
    try:
        yield
    finally:
        with _lock:
            _compilations -= 1
            if _compilations == 0:
                _jax_internals.remove_hlo_pass(_NAME)
