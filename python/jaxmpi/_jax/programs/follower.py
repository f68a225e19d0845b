"""What building and loading a program share: the facts of its client, and of its source."""

import contextvars
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
from jax.extend.mlir import ir

from jaxmpi import _native
from jaxmpi._jax.private.protocols import Client, DeviceList, HostCallback
from jaxmpi._jax.programs.attach import XlaCollectives

followers: "weakref.WeakKeyDictionary[Client, Follower]" = weakref.WeakKeyDictionary()


class Source(NamedTuple):
    """What is known of a program before XLA compiles it."""

    digest: bytes | None = None
    swapped: list[int] | None = None
    devices: DeviceList | None = None
    shared_constants: int = 0
    fell_back: bool = False  # Whether moving its operations to the shards has failed.
    callbacks: Sequence[HostCallback] = ()


being_built: contextvars.ContextVar[Source | None] = contextvars.ContextVar(
    "building", default=None
)


class OnShards(NamedTuple):
    """A program of which some operations have been moved to the shards."""

    module: ir.Module
    shared_constants: int  # A digest of those on which the ranks now have to agree.


class Optimizations(NamedTuple):
    rewrites: bool
    folds_transposes: bool
    scatters_sums: bool
    overlap_bytes: int | None
    orders_depth_first: bool
    narrows_bfloat16: bool
    on_shards: Callable[[ir.Module, bytes, Callable[[], bool], bool], OnShards | None] | None


class Follower(NamedTuple):
    """Holds what is needed to follow one client's programs."""

    job: _native.Job
    of_xla: XlaCollectives
    optimizations: Optimizations
    ids_per_process: int
    load_scalapack: Callable[[], bool]


def is_addressable(devices: DeviceList | None) -> bool:
    return devices is not None and len(devices.addressable_device_list) > 0


def has_scalapack_for(follower: Follower, devices: DeviceList) -> bool:
    """It serves programs that have one device of each process, in their order."""
    if [each.process_index for each in devices] != list(range(jax.process_count())):
        return False
    return follower.load_scalapack()
