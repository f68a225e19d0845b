"""Random broadcasts, ragged exchanges and transfers, against NumPy. Arguments: the seeds."""

import itertools
import math
import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import enable_x64, report
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmpi._jax.operations import reshard
from jaxmpi._jax.private import contexts, releases

TYPES = ["float32", "bool", "bfloat16", "complex64", "int8", "float64", "int4", "uint16"]
TYPES += ["float8_e4m3fn", "complex128", "int64", "float16"]


def values(random, shape, type):
    """With minus zero, infinity and NaN, which a sum of the values would spoil."""
    dtype = jnp.dtype(type)
    if not jnp.issubdtype(dtype, jnp.inexact):
        return (random.integers(-8, 8, shape) * (random.random(shape) < 0.7)).astype(dtype)
    parts = random.choice([-0.0, np.inf, np.nan, *random.normal(size=20)], (*shape, 2))
    with np.errstate(invalid="ignore"):
        return (parts.view(complex) if dtype.kind == "c" else parts)[..., 0].astype(dtype)


def place(array, sharding):
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__, dtype=array.dtype)


def same(got, want, case):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), case
    assert {each.device for each in got.addressable_shards} == got.sharding.addressable_devices
    for shard in got.addressable_shards:
        pair = (np.asarray(shard.data), want[shard.index])
        assert len({each.astype(complex).tobytes() for each in pair}) == 1, (case, *pair)


def random_mesh(random):
    devices = random.permutation(jax.devices())
    rows = random.choice([n for n in range(1, len(devices) + 1) if len(devices) % n == 0])
    return Mesh(devices.reshape(rows, -1), ("a", "b"))


def random_axis(random, mesh):
    """Its name, and its groups as places in the mesh."""
    places = np.arange(mesh.size).reshape(mesh.devices.shape)
    axes = {"a": places.T, "b": places, ("a", "b"): places.reshape(1, -1)}
    axes["b", "a"] = places.T.reshape(1, -1)
    return list(axes.items())[random.integers(len(axes))]


def on_each_device(function, mesh, *arrays, **options):
    spec = P(("a", "b"))
    body = lambda *rows: function(*(row[0] for row in rows))[None]  # noqa: E731
    mapped = jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, **options)
    return jax.jit(mapped)(*(place(array, NamedSharding(mesh, spec)) for array in arrays))


def broadcast(random, type):
    mesh = random_mesh(random)
    axis, groups = random_axis(random, mesh)
    source = int(random.integers(groups.shape[1]))
    x = values(random, (mesh.size, *random.integers(0, 9, random.integers(3))), type)
    want = np.empty_like(x)
    want[groups] = x[groups[:, source : source + 1]]
    got = on_each_device(lambda v: lax.pbroadcast(v, axis, source), mesh, x)
    same(got, want, ("broadcast", type, mesh.shape, axis, source))


def scatter(random, sizes):
    """Offsets for pieces of these sizes, in any order and with gaps."""
    order = random.permutation(len(sizes))
    ends = np.cumsum(sizes[order] + random.integers(0, 2, len(sizes)))
    return (ends - sizes[order])[np.argsort(order)]


def ragged(random, type):
    mesh = random_mesh(random)
    axis, groups = random_axis(random, mesh)
    options = {"axis_name": axis}
    if groups.shape[1] % 2 == 0 and random.random() < 0.4:
        halves = random.permutation(groups.shape[1]).reshape(2, -1)
        options["axis_index_groups"] = halves.tolist()
        groups = groups[:, halves].reshape(-1, halves.shape[1])
    each, most = int(random.integers(1, 4)), int(random.choice([3, 3, 30_000]))
    shape = (mesh.size, groups.shape[1] * each)
    sizes = random.integers(0, most + 1, shape) * (random.random(shape) < 0.7)
    # Each is a sender and its slice, and a receiver and its slice.
    pieces = [
        ((group[i], j * each + k), (group[j], i * each + k))
        for group in groups
        for i, j, k in np.ndindex(len(group), len(group), each)
    ]
    due, targets = np.empty_like(sizes), np.empty_like(sizes)
    for sent, received in pieces:
        due[received] = sizes[sent]
    starts, places = (np.array([scatter(random, row) for row in rows]) for rows in (sizes, due))
    row = random.integers(1, 3, random.integers(3))
    x = values(random, (mesh.size, (starts + sizes).max(), *row), type)
    blank = values(random, (mesh.size, (places + due).max(), *row), type)
    want = blank.copy()
    for sent, received in pieces:
        targets[sent] = places[received]
        piece = x[sent[0], starts[sent] :][: sizes[sent]]
        want[received[0], places[received] :][: sizes[sent]] = piece
    index = random.choice(["int32", "uint32", "int64" if jax.config.jax_enable_x64 else "int32"])
    tables = [table.astype(index) for table in (starts, sizes, targets, due)]
    got = on_each_device(lambda *a: lax.ragged_all_to_all(*a, **options), mesh, x, blank, *tables)
    same(got, want, ("ragged", type, mesh.shape, options, each))


def random_sharding(random, count):
    devices = random.permutation(jax.devices())[:count]
    if count == 1 and random.random() < 0.5:
        return contexts.on_one_device(devices[0])
    rows = random.choice([each for each in range(1, count + 1) if count % each == 0])
    specs = [P(), P("r", "s"), P("s"), P(None, "r"), P(("r", "s")), P(None, ("s", "r"))]
    return NamedSharding(Mesh(devices.reshape(rows, -1), ("r", "s")), specs[random.integers(6)])


def transfer(random, type):
    if not releases.TRANSFERS.include(jax.__version__):
        return
    want = values(random, (math.lcm(*range(1, jax.device_count() + 1)),) * 2, type)
    counts = random.integers(1, jax.device_count() + 1, 2)[[0, 0, 1]]
    shardings = [random_sharding(random, count) for count in counts]
    x = place(want, shardings[0])
    for source, target in itertools.pairwise(shardings):
        if source.device_set == target.device_set:  # JAX's own case.
            return
        reshard._ROUND_BYTES = random.choice([1000, 1 << 20])
        donates, given = random.random() < 0.5, x
        x = jax.device_put(x, target, donate=donates)
        is_ours = not (source.is_fully_addressable and target.is_fully_addressable)
        assert not is_ours or given.is_deleted() == donates
        assert x.sharding == target
        same(x, want, ("transfer", type, source, target))


if __name__ == "__main__":
    jax.distributed.initialize()
    for seed in range(*map(int, sys.argv[1:])):
        type = TYPES[seed % len(TYPES)]
        with enable_x64(type in ("float64", "complex128", "int64")):
            for case in (broadcast, ragged, transfer):
                case(np.random.default_rng(seed), type)
    report()
