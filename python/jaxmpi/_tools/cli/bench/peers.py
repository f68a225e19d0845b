"""The ways to do a collective. Each gives a function to time and a result to check, or None."""

import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi._jax.private import distributed
from jaxmpi._tools.cli.bench.cases import Array, Case, Run

Prepared = tuple[Run, Array | None] | None
Peer = Callable[[Case], Prepared]


def available(wanted: Collection[str]) -> tuple[dict[str, Peer], dict[str, list[Any]]]:
    """The peers, jaxmpi first, and the devices of those that are JAX backends."""
    backends = {"jaxmpi": jax.devices()}
    if "gloo" in wanted:
        backends["gloo"] = distributed.make_gloo_client().devices()
    peers: dict[str, Peer] = {
        name: functools.partial(_in_jax, devices) for name, devices in backends.items()
    }
    for name, package, peer in (
        ("mpi", "mpi4py", _bare_mpi),
        ("mpi4jax", "mpi4jax", _mpi4jax),
        ("copy", "numpy", _copy),
    ):
        if name in wanted and importlib.util.find_spec(package):
            peers[name] = peer
    if "float32" in wanted:
        peers["float32"] = _as_float32
    return peers, backends


def _looped(collective: Callable[[Any], Any], wrap: Callable[..., Any], x: Any) -> Prepared:
    """A compiled loop, so that Python's dispatch is not counted. XLA's own copies are."""

    def in_a_loop(value: Any, repeats: Any) -> Any:
        def step(_: Any, last: Any) -> Any:
            # Keeps the call in the loop. Writing to `value` would too, but copies it in bfloat16.
            tied, last = lax.optimization_barrier((value, last))
            return jax.numpy.maximum(last, collective(tied)[-1:])

        return lax.fori_loop(0, repeats, step, value[:1])

    once = jax.jit(wrap(lambda value, _: collective(value)))
    result = np.asarray(once(x, np.int32(0)).addressable_data(0))
    loop = jax.jit(wrap(in_a_loop))
    return lambda repeats: loop(x, np.int32(repeats)).block_until_ready(), result


def _in_jax(devices: list[Any], case: Case) -> Prepared:
    mesh, spec = Mesh(np.array(devices), "i"), PartitionSpec("i")
    ring = [(rank, (rank + 1) % case.ranks) for rank in range(case.ranks)]
    collectives: dict[str, Callable[[Any], Any]] = {
        "all_reduce": lambda v: lax.psum(v, "i"),
        "reduce_scatter": lambda v: lax.psum_scatter(v, "i", tiled=True),
        "all_gather": lambda v: lax.all_gather(v, "i", tiled=True),
        "all_to_all": lambda v: lax.all_to_all(v, "i", 0, 0, tiled=True),
        "permute": lambda v: lax.ppermute(v, "i", ring),
    }
    wrap = functools.partial(
        jax.shard_map, mesh=mesh, in_specs=(spec, PartitionSpec()), out_specs=spec, check_vma=False
    )
    mine = case.input()
    shape = (len(mine) * case.ranks,)
    x = jax.make_array_from_callback(shape, NamedSharding(mesh, spec), lambda _: mine)
    return _looped(collectives[case.operation], wrap, x)


def _as_float32(case: Case) -> Prepared:
    count = case.count * case.dtype.itemsize // 4 // case.ranks * case.ranks
    if case.dtype == np.float32 or count == 0:
        return None
    prepared = _in_jax(jax.devices(), dataclasses.replace(case, dtype=np.dtype("f4"), count=count))
    return prepared and (prepared[0], None)


def _has_mpi_type(case: Case) -> bool:
    return case.dtype.itemsize > 2


def _mpi4jax(case: Case) -> Prepared:
    import mpi4jax
    from mpi4py import MPI

    before, after = (case.rank - 1) % case.ranks, (case.rank + 1) % case.ranks
    collectives: dict[str, Callable[[Any], Any]] = {
        "all_reduce": lambda v: mpi4jax.allreduce(v, MPI.SUM),
        "all_gather": lambda v: mpi4jax.allgather(v).ravel(),
        "all_to_all": lambda v: mpi4jax.alltoall(v.reshape(case.ranks, -1)).ravel(),
        "permute": lambda v: mpi4jax.sendrecv(v, v, before, after),
    }
    if case.operation not in collectives or not _has_mpi_type(case):
        return None
    return _looped(collectives[case.operation], lambda f: f, jax.numpy.asarray(case.input()))


def repeated(call: Callable[[], object]) -> Run:
    def run(repeats: int) -> None:
        for _ in range(repeats):
            call()

    return run


def _bare_mpi(case: Case) -> Prepared:
    from mpi4py import MPI

    if not _has_mpi_type(case):
        return None
    world, source, target = MPI.COMM_WORLD, case.input(), np.empty_like(case.expected())
    before, after = (case.rank - 1) % case.ranks, (case.rank + 1) % case.ranks
    calls: dict[str, Callable[[], object]] = {
        "all_reduce": lambda: world.Allreduce(source, target),
        "reduce_scatter": lambda: world.Reduce_scatter_block(source, target),
        "all_gather": lambda: world.Allgather(source, target),
        "all_to_all": lambda: world.Alltoall(source, target),
        "permute": lambda: world.Sendrecv(source, after, recvbuf=target, source=before),
    }
    calls[case.operation]()
    return repeated(calls[case.operation]), target


def _copy(case: Case) -> Prepared:
    source, target = np.ones((2, case.count * case.dtype.itemsize), np.uint8)
    return repeated(lambda: np.copyto(target, source)), None
