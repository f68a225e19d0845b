"""jax.device_put between the devices of different processes, as permutes among those devices.

JAX's own way starts a server on every process, to which anyone can connect.
"""

import collections
import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from jaxmpi import _native
from jaxmpi._jax import changes
from jaxmpi._jax.compiler.identity.digest import digest
from jaxmpi._jax.operations import bits, reshard
from jaxmpi._jax.private import contexts, dispatch
from jaxmpi._jax.private.protocols import Client, CopySemantics

_AXIS = "jaxmpi_transfer"
_OWN_SERVER = "jax_cross_host_transfer_socket_address"

_jobs: "weakref.WeakKeyDictionary[Client, _native.Job]" = weakref.WeakKeyDictionary()


_Result = TypeVar("_Result")  # JAX's own function may give an array that it makes only later.


class _Route(NamedTuple):
    sharding: NamedSharding  # It calls a shard replicated, so that no axis has to be added.
    move: Callable[[jax.Array], jax.Array]


def install(client: Client, job: _native.Job) -> None:
    _jobs[client] = job
    _wrap()


@functools.cache
def _wrap() -> None:
    changes.DEVICE_PUT.wrap(_device_put)


def _device_put(
    original: Callable[..., _Result],
    x: object,
    aval: object,
    device: jax.Device,
    copy: CopySemantics,
) -> _Result | jax.Array:
    if device is not None and isinstance(x, jax.Array) and x.committed:
        target = device if isinstance(device, Sharding) else contexts.on_one_device(device)
        if _is_ours(x.sharding, target) and not jax.config.values.get(_OWN_SERVER):
            if _others_agree(x, target):
                result = _transfer(x, target)
                if dispatch.is_donation(copy):
                    x.delete()
                return result
            _refuse(functools.partial(original, x, aval, device, copy))
    return original(x, aval, device, copy)


def _is_ours(source: Sharding, target: Sharding) -> bool:
    if source.is_fully_addressable and target.is_fully_addressable:
        return False
    ends: tuple[set[jax.Device], set[jax.Device]] = source.device_set, target.device_set
    return ends[0] != ends[1] and all(next(iter(end)).client in _jobs for end in ends)


def _refuse(as_jax_does: Callable[[], object]) -> NoReturn:
    error = ValueError("device_put cannot move this array")
    try:
        as_jax_does()
    except ValueError as own:
        error = own
    except jax.errors.JaxRuntimeError:
        pass  # It would ask for its own server, which is no remedy.
    error.add_note(
        "The processes have passed device_put different devices, as source or as target. Pass the "
        "same on all, or use jax.make_array_from_process_local_data."
    )
    raise error


def _others_agree(x: jax.Array, target: Sharding) -> bool:
    job, ends, processes = _ends(x.sharding, target)
    # Each process may name devices of its own, then.
    is_alone = _is_here(x, target) and bool(target.addressable_devices)
    return job.agree_on_transfer(ends, processes, is_alone)


@functools.lru_cache(maxsize=1024)
def _ends(source: Sharding, target: Sharding) -> tuple[_native.Job, int, list[int]]:
    ids = [[device.id for device in _devices(end)] for end in (source, target)]
    processes = sorted(_processes(source) | _processes(target))
    return _jobs[_devices(source)[0].client], digest(ids), processes


def _is_here(x: jax.Array, target: Sharding) -> bool:
    """Whether each process of the target has the whole array already."""
    return x.is_fully_replicated and _processes(target) <= _processes(x.sharding)


def _transfer(x: jax.Array, target: Sharding) -> jax.Array:
    if bits.is_key(x):
        return bits.restore(_transfer(bits.of(x), target), x)
    if _is_here(x, target):
        parts = target.addressable_devices_indices_map(x.shape).items()
        shards = {
            at: jax.device_put(np.array(np.asarray(x.addressable_data(0))[part]), at)
            for at, part in parts
        }
    elif route := _route(x.sharding, target, x.shape):
        shards = _follow(route, _shards(x), target.shard_shape(x.shape), x.dtype)
    else:
        shards = reshard.shards(x, target, _devices(x.sharding, target))
    own = [shards[device] for device in target.addressable_devices_indices_map(x.shape)]
    result = jax.make_array_from_single_device_arrays(x.shape, target, own, dtype=x.dtype)
    return dispatch.weakly_typed(result, own) if x.weak_type else result


def _devices(*shardings: Sharding) -> list[jax.Device]:
    return sorted(set().union(*(each.device_set for each in shardings)), key=lambda each: each.id)


def _processes(sharding: Sharding) -> set[int]:
    return {device.process_index for device in _devices(sharding)}


def _shards(x: jax.Array) -> dict[jax.Device, jax.Array]:
    return {shard.device: shard.data for shard in x.addressable_shards}


def _follow(
    route: _Route, shards: dict[jax.Device, jax.Array], shape: tuple[int, ...], dtype: np.dtype
) -> dict[jax.Device, jax.Array]:
    own = [
        shards[device] if device in shards else jax.device_put(np.zeros(shape, dtype), device)
        for device in route.sharding.addressable_devices_indices_map(shape)
    ]
    if not own:
        return {}
    with contexts.using_mesh(route.sharding.mesh), jax.disable_jit(False):
        given = jax.make_array_from_single_device_arrays(shape, route.sharding, own)
        return _shards(route.move(given))


@functools.lru_cache(maxsize=1024)
def _route(source: Sharding, target: Sharding, shape: tuple[int, ...]) -> _Route | None:
    """Gives None unless the two cut the array into the same shards."""
    if source.shard_shape(shape) != target.shard_shape(shape):
        return None
    devices = _devices(source, target)
    places = {device: place for place, device in enumerate(devices)}

    def corners(sharding: Sharding) -> dict[int, tuple[int, ...]]:
        parts = sharding.devices_indices_map(shape).items()
        return {places[at]: tuple(cut.start or 0 for cut in part) for at, part in parts}

    rounds = _rounds(corners(source), corners(target))
    wanted = {places[device] for device in target.device_set}

    def device_put(shard: jax.Array) -> jax.Array:
        if len(rounds) == 1 and len(rounds[0]) == len(wanted):
            return bits.restore(lax.ppermute(bits.of(shard), _AXIS, rounds[0]), shard)
        held = bits.of(shard)
        for pairs in rounds:
            receives = np.isin(range(len(devices)), [to for _, to in pairs])
            is_receiver = jnp.asarray(receives)[lax.axis_index(_AXIS)]
            held = lax.select(is_receiver, lax.ppermute(held, _AXIS, pairs), held)
        return bits.restore(held, shard)

    specs = PartitionSpec()
    sharding = NamedSharding(Mesh(np.array(devices), _AXIS), specs)
    move = jax.shard_map(
        device_put, mesh=sharding.mesh, in_specs=specs, out_specs=specs, check_vma=False
    )
    return _Route(sharding, jax.jit(move))


def _rounds(
    held: dict[int, tuple[int, ...]], wanted: dict[int, tuple[int, ...]]
) -> list[list[tuple[int, int]]]:
    """Senders and receivers. Whoever has a shard passes it on, so its copies double each time.

    A device holds one shard at a time. All that hold a wanted one send it in the first round, so
    none is lost.
    """
    held, rounds = dict(held), []
    while lacking := sorted(place for place in wanted if held.get(place) != wanted[place]):
        holders = collections.defaultdict(list)
        for place in sorted(held, reverse=True):
            holders[held[place]].append(place)
        pairs = [(holders[wanted[to]].pop(), to) for to in lacking if holders[wanted[to]]]
        held |= {to: wanted[to] for _, to in pairs}
        rounds.append(pairs)
    return rounds
