"""Finds what jaxmpi has changed in this process, without asking jaxmpi."""

import ctypes
import os
import re
import signal
import sys
from pathlib import Path

import jax
from jax._src.distributed import global_state

_LIBC = ctypes.CDLL(None)


def settings():
    return {**os.environ, **jax.config.values, "sys.stdout": sys.stdout.line_buffering}


def flags_of_a_large_buffer():
    array = jax.numpy.ones(40 << 20, "int8")
    middle = array.unsafe_buffer_pointer() + (20 << 20)
    areas = re.findall(r"(?ms)^(\w+)-(\w+) .*?VmFlags:(.*?)$", Path("/proc/self/smaps").read_text())
    return next(flags for a, b, flags in areas if int(a, 16) <= middle < int(b, 16)).split()


def changes(before):
    now = settings()
    names = [name for name in now.keys() | before.keys() if now.get(name) != before.get(name)]
    return sorted([*names, *_replaced(), *_handled()])


def _is_ours(value):
    function = value.fget if isinstance(value, property) else value
    if type(function).__name__ == "method":
        function = function.__func__
    if type(function).__name__ == "function":
        return function.__globals__["__name__"].startswith("jaxmpi")
    return "jaxmpi" in str(type(value).__module__)


def _replaced():
    owners = {name: module for name, module in sys.modules.copy().items() if "jaxmpi" not in name}
    owners["jax._src.distributed.global_state"] = global_state
    for prefix, owner in owners.items():
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if _is_ours(value):
                yield f"{prefix}.{name}"
            elif type(value) is type and value.__module__ == prefix:
                for member, inner in vars(value).items():
                    if _is_ours(inner):
                        yield f"{prefix}.{name}.{member}".removeprefix("builtins.")
    if any(map(_is_ours, sys.meta_path)):
        yield "sys.meta_path"


def _handled():
    for number in signal.Signals:
        action, place = (ctypes.c_void_p * 32)(), (ctypes.c_char_p * 4)()
        _LIBC.sigaction(number, None, action)
        if _LIBC.dladdr(ctypes.c_void_p(action[0]), place) and b"/_native." in place[0]:
            yield number.name
