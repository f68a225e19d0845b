"""Lets device_put compare digests of a host array. JAX would gather every rank's whole copy."""

import functools
import hashlib
import threading
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxmpi._jax import changes

_FROM_DEVICE_PUT = "passed to device_put"
_PIECE = 1 << 16
_LENGTHS = 251


@functools.cache
def install() -> None:
    changes.ASSERT_EQUAL.wrap(_assert_equal)


def _assert_equal(original: Callable[..., None], in_tree: Any, fail_message: str = "") -> None:
    if _FROM_DEVICE_PUT not in str(fail_message):
        return original(in_tree, fail_message)
    array = np.asarray(in_tree)
    words = np.frombuffer(_digest(array), np.uint32)
    if threading.current_thread() is not threading.main_thread():
        # Threads that place different shapes at once must be in different programs.
        words = np.pad(words, (0, 1 + zlib.crc32(_kind_of(array)) % _LENGTHS))
    return original(words, f"{fail_message} What follows are digests of the arrays")


def _type_of(array: np.ndarray[Any, Any]) -> np.dtype[Any]:
    """The type that it gets on the devices."""
    return np.dtype(jax.dtypes.canonicalize_dtype(array.dtype))


def _kind_of(array: np.ndarray[Any, Any]) -> bytes:
    return f"{_type_of(array)}{array.shape}".encode()


def _digest(array: np.ndarray[Any, Any]) -> bytes:
    """Equal for equal values, whatever their order in memory. It copies a piece at a time."""
    digest, type = hashlib.sha256(_kind_of(array)), _type_of(array)
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    pieces: Any = np.nditer(array, flags, order="C", buffersize=_PIECE)
    with np.errstate(all="ignore"):
        for piece in pieces:
            values = piece.astype(type)
            if type.kind not in "biu":
                values += np.zeros((), type)  # Minus zero becomes zero.
            digest.update(values.view(np.uint8))
    return digest.digest()
