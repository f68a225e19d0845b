"""What the rewriting of compiled programs gains, and what it must leave. Argument: the check."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import check, check_sum, jitted, mapped, report, rows, spread
from jax import lax
from jax.experimental import serialize_executable
from jax.extend.backend import get_backend, get_compile_options
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxmpi

BF16 = jnp.bfloat16


def bytes_moved(function, array):
    def counted():
        return sum(path["bytes"] for path in jaxmpi.info()["traffic"].values())

    before = counted()
    result = mapped(function, array).block_until_ready()
    return counted() - before, result


def compiled(function, array, **options):
    x = mapped(lambda v: v, array)
    spec, mesh = x.sharding.spec, x.sharding.mesh
    per_device = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return jax.jit(per_device, **options).lower(x).compile(), x


def noise(width):
    return np.random.default_rng(0).standard_normal((jax.device_count(), width)).astype(BF16)


def exchange(v):
    return lax.all_to_all(v, "i", 1, 1, tiled=True)


def exchanged(x):
    return x.reshape(len(x), len(x), -1).swapaxes(0, 1).reshape(x.shape)


def bfloat16_stays_narrow():
    n = jax.device_count()
    x = noise(n * 1024)
    total = x.astype(np.float32).sum(0).astype(BF16)
    ring = [(i, (i + 1) % n) for i in range(n)]
    for function, want in (
        (lambda v: lax.psum(v, "i"), total),
        (lambda v: lax.pmax(v, "i"), x.max(0)),
        (lambda v: lax.psum_scatter(v[0], "i", tiled=True)[None], total.reshape(n, -1)),
        (lambda v: lax.all_gather(v[0], "i", tiled=True)[None], x.ravel()),
        (exchange, exchanged(x)),
        (lambda v: lax.ppermute(v, "i", ring), np.roll(x, 1, 0)),
    ):
        narrow, got = bytes_moved(function, x)
        check(got, want)
        assert narrow == bytes_moved(function, x.astype(np.float16))[0] > 0
        assert compiled(function, x)[0].memory_analysis().temp_size_in_bytes < x[0].nbytes // n


def float32_stays_wide():
    x, n = noise(3000), jax.device_count()
    wide = x.astype(np.float32)

    def both(v):  # XLA makes one collective of the two.
        return lax.psum(v, "i").astype(np.float32) + lax.psum(v.astype(np.float32) * 256, "i")

    check(mapped(both, x), wide.sum(0).astype(BF16).astype(np.float32) + (wide * 256).sum(0))
    check(mapped(lambda v: lax.psum(v.astype(np.float32), "i"), x), wide.sum(0))
    twice = mapped(lambda v: lax.psum(lax.psum(v.astype(np.float32), "i"), "i").astype(BF16), x)
    check(twice, sum([wide.sum(0)] * n).astype(BF16))


def all_to_all_needs_no_buffers():
    n = jax.device_count()
    program, x = compiled(exchange, rows(n * 1000))
    assert program.memory_analysis().temp_size_in_bytes < 1000  # Its token, and no block.
    check(program(x), exchanged(rows(n * 1000)))


def all_to_all_on_any_axis():
    """Pieces from one byte to 48 KiB, in one call, in several, and with a short last one."""
    n = jax.device_count()
    for before, piece, dtype in (
        (5, 1, np.int8),
        (20000, 1, np.float32),
        (9000, 1, np.complex64),
        (700, 37, BF16),
        (2500, 75, np.float32),
        (3, 12288, np.float32),
        (0, 3, np.float32),
    ):
        shape = n, before, n, piece
        values = np.random.default_rng(0).integers(-8, 8, shape).astype(dtype)
        program, x = compiled(lambda v: lax.all_to_all(v, "i", 2, 2, tiled=True), values)
        check(program(x), values.swapaxes(0, 2))
        assert program.memory_analysis().temp_size_in_bytes < 1000
    packed = rows(3 * n * 3, jnp.int4).reshape(n, 3, n, 3)
    check(mapped(lambda v: lax.all_to_all(v, "i", 2, 2, tiled=True), packed), packed.swapaxes(0, 2))


def resharding():
    """Here the compiler adds the all-to-all, for one axis and then for the other."""
    side = 4 * jax.device_count()
    square, mesh = rows(side, count=side), Mesh(np.array(jax.devices()), "i")
    by_rows, by_columns = (NamedSharding(mesh, PartitionSpec(*s)) for s in (["i"], [None, "i"]))
    for before, after in ((by_columns, by_rows), (by_rows, by_columns)):
        x = jax.make_array_from_callback(square.shape, before, square.__getitem__)
        check(jax.jit(lambda v: v + 1, out_shardings=after)(x), square + 1)


def donations_are_kept():
    values = rows(jax.device_count() * 1000, BF16)
    program, x = compiled(lambda v: lax.psum(exchange(v), "i"), values, donate_argnums=0)
    assert program.memory_analysis().alias_size_in_bytes == values[0].nbytes
    check(program(x), exchanged(values).sum(0))


def another_thread_compiles():
    def compile_alone():
        return [int(jax.jit(lambda x: (x + 1).sum())(np.ones(size))) for size in range(1, 40)]

    with ThreadPoolExecutor() as threads:
        sums = threads.submit(compile_alone)
        for width in range(1, 30):
            check_sum(width)
    assert sums.result() == [2 * size for size in range(1, 40)]


def sum_and_exchange():
    x = rows(jax.device_count() * 10, BF16)
    check(mapped(lambda v: lax.psum(exchange(v), "i"), x), exchanged(x).sum(0))


def serialized(path):
    program, x = compiled(lambda v: lax.psum(v, "i"), rows(3000, BF16))
    path = Path(f"{path}.{jax.process_index()}")
    if not path.exists():
        path.write_bytes(pickle.dumps(serialize_executable.serialize(program)))
    loaded = serialize_executable.deserialize_and_load(*pickle.loads(path.read_bytes()))
    check(loaded(x), rows(3000, BF16).sum(0))


def on_one_device():
    """As the baseline of a scaling study does. XLA keeps some of these collectives."""
    x, own = rows(6, count=1), jax.local_devices()[:1]
    for function, want in (
        (lambda v: lax.ppermute(v, "i", [(0, 0)]), x),
        (lambda v: lax.ppermute(v, "i", []), 0 * x),
        (lambda v: lax.psum(v, "i") + lax.pmax(v, "i"), 2 * x),
        (lambda v: lax.all_gather(v, "i", tiled=True), x),
        (lambda v: lax.psum_scatter(v, "i", tiled=True), x),
        (exchange, x),
        (lambda v: lax.fori_loop(0, 3, lambda _, u: lax.ppermute(u, "i", [(0, 0)]) + 1, v), x + 3),
    ):
        program, placed = jitted(function, own), spread(x, own)
        for _ in range(1 + jax.process_index()):
            check(program(placed), want)
        stored = serialize_executable.serialize(program.lower(placed).compile())
        check(
            serialize_executable.deserialize_and_load(*stored, execution_devices=own)(placed), want
        )
    check(jax.pmap(lambda v: lax.ppermute(v, "i", [(0, 0)]), "i", devices=own)(x), x)


def past_jax():
    x = spread(rows(4))
    lowered = jitted(lambda v: lax.psum(v, "i")).lower(x)
    options = get_compile_options(1, jax.device_count(), [jax.devices()])
    options.executable_build_options.use_shardy_partitioner = True
    loaded = get_backend().compile_and_load(lowered.as_text(), jax.devices(), options)
    ((got,),) = loaded.execute_sharded([x]).disassemble_into_single_device_arrays()
    check(got, rows(4).sum(0))


def all_to_all_in_place():
    """Its input is a temporary array, which is not used again. Or it is, and must then survive."""
    n = jax.device_count()

    def swap(v):
        return lax.all_to_all(v, "i", 2, 2, tiled=True)

    for before, piece in ((3, 5), (20000, 1), (2500, 75), (40, 4096)):
        values = np.random.default_rng(0).integers(-8, 8, (n, before, n, piece)).astype("f4")
        program, x = compiled(lambda v: swap(v * 2), values)
        check(program(x), 2 * values.swapaxes(0, 2))
        assert program.memory_analysis().temp_size_in_bytes < 1000
        both = mapped(lambda v: swap(w := lax.optimization_barrier(v * 2)) - 3 * w, values)
        check(both, 2 * values.swapaxes(0, 2) - 6 * values)


def steps_go_depth_first():
    """XLA would compute all eight rolled copies before it reads one."""

    def rolled(xp, v):
        total = v
        for shift in range(1, 9):
            total = xp.roll(total + xp.roll(v, shift, 2), 1, 2)
        return total

    values = rows(256 * 512).reshape(-1, 256, 512) % 4
    program, x = compiled(lambda v: lax.psum(rolled(jnp, v), "i"), values)
    check(program(x), np.tile(rolled(np, values).sum(0), (len(values), 1, 1)))
    assert program.memory_analysis().temp_size_in_bytes < 5 * values[0].nbytes


if __name__ == "__main__":
    jax.distributed.initialize()
    for argument in sys.argv[1:]:
        name, *more = argument.split("=")
        globals()[name](*more)
    report()
