"""Lets device_put compare digests of a host array. JAX would gather every rank's whole copy."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpy.typing as npt
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi._jax import changes
from jaxmpi._jax.private import contexts

Array = np.ndarray

_FROM_DEVICE_PUT = "passed to device_put"
_PIECE = 1 << 16


@functools.cache
def install() -> None:
    changes.ASSERT_EQUAL.wrap(_assert_equal)


def _assert_equal(
    original: Callable[..., None], in_tree: npt.ArrayLike, fail_message: str = ""
) -> None:
    if _FROM_DEVICE_PUT not in str(fail_message):
        return original(in_tree, fail_message)
    array = np.asarray(in_tree)
    words = np.frombuffer(_digest(array), np.uint32)
    if (_gather(words, _kind_of(array)) != words).any():
        original(words, f"{fail_message} What follows are digests of the arrays")


def _gather(words: Array, kind: str) -> Array:
    devices = {device.process_index: device for device in reversed(jax.devices())}
    mesh = Mesh(np.array([devices[process] for process in sorted(devices)]), "processes")
    rows = NamedSharding(mesh, PartitionSpec("processes"))
    with contexts.using_mesh(mesh), jax.disable_jit(False):
        own = jax.make_array_from_callback((len(devices), len(words)), rows, lambda _: words[None])
        return np.asarray(_gatherer(kind, mesh)(own).addressable_data(0))


@functools.lru_cache(maxsize=1024)
def _gatherer(kind: str, mesh: Mesh) -> Callable[[jax.Array], jax.Array]:
    """A program for each kind of array, so that threads may place different ones at once."""

    def identity(digests: jax.Array) -> jax.Array:
        return digests

    identity.__name__ = f"device_put of {kind}"
    return jax.jit(identity, out_shardings=NamedSharding(mesh, PartitionSpec()))


def _type_of(array: Array) -> np.dtype:
    """Gives the type that it gets on the devices."""
    return np.dtype(jax.dtypes.canonicalize_dtype(array.dtype))


def _kind_of(array: Array) -> str:
    return f"{_type_of(array)}{list(array.shape)}"


def _digest(array: Array) -> bytes:
    """It is equal for equal values, whatever their order in memory.

    Only a piece is copied at a time.
    """
    digest, type = hashlib.sha256(_kind_of(array).encode()), _type_of(array)
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    pieces: Any = np.nditer(array, flags, order="C", buffersize=_PIECE)
    with np.errstate(all="ignore"):
        for piece in pieces:
            values = piece.astype(type)
            if type.kind not in "biu":
                values += np.zeros((), type)  # Minus zero becomes zero.
            digest.update(values.view(np.uint8))
    return digest.digest()
