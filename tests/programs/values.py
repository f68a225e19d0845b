"""JAX's collectives against NumPy. Arguments: devices a process, and then the checks to run."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import whole_range
from common import check, check_sum, enable_x64, jitted, mapped, report, rows, spread
from jax import lax


def collectives():
    n = jax.device_count()
    ring = [(i, (i + 1) % n) for i in range(n)]
    for width in (n, n * 70_001):
        x = whole_range.anything(np.random.default_rng(0), (n, width), np.dtype("int32"))
        check(mapped(lambda v: lax.psum(v, "i"), x), whole_range.total(x))
        scattered = mapped(lambda v: lax.psum_scatter(v, "i", scatter_dimension=1, tiled=True), x)
        check(scattered, whole_range.total(x).reshape(n, -1))
        check(mapped(lambda v: lax.all_gather(v, "i", axis=1, tiled=True), x), x.ravel())
        swapped = x.reshape(n, n, -1).swapaxes(0, 1).reshape(n, -1)
        check(mapped(lambda v: lax.all_to_all(v, "i", 1, 1, tiled=True), x), swapped)
        check(mapped(lambda v: lax.ppermute(v, "i", ring), x), np.roll(x, 1, 0))
    check(mapped(lambda v: lax.ppermute(v, "i", [(1, 0)]), x), x[1] * (np.arange(n) == 0)[:, None])


def extremes():
    n = jax.device_count()
    floats, unsigned = rows(n + 1), rows(4, np.uint32)
    floats[range(n), range(n)] = np.nan
    unsigned[-1, 0] = 2**32 - 1
    for x in (floats, unsigned):
        both = mapped(lambda v: jnp.hstack([lax.pmax(v, "i"), lax.pmin(v, "i")]), x)
        check(both, np.hstack([x.max(0), x.min(0)]))


def types():
    names = "int4 int8 uint16 int64 float8_e5m2 float16 bfloat16 float64 complex64 complex128 bool"
    random, shape = np.random.default_rng(0), (jax.device_count(), 200)
    with enable_x64(True):
        for dtype in map(jnp.dtype, [*names.split(), "uint64", "float32"]):
            x = whole_range.anything(random, shape, dtype)
            check(mapped(lambda v: lax.all_gather(v, "i", axis=1, tiled=True), x), x.ravel())
            if dtype.kind != "c":
                both = mapped(lambda v: jnp.hstack([lax.pmax(v, "i"), lax.pmin(v, "i")]), x)
                with np.errstate(invalid="ignore"):
                    check(both, np.hstack([x.max(0), x.min(0)]).astype(dtype))
            x = whole_range.summands(random, shape, dtype)
            want = x.sum(0, np.int32) if dtype.kind == "b" else whole_range.total(x)
            check(mapped(lambda v: lax.psum(v, "i"), x), want)


def groups():
    n, devices = jax.device_count(), jax.devices()
    for chosen in (devices[::-1], devices[-2:], devices[::2], devices[:2]):
        if any(device in jax.local_devices() for device in chosen):
            x = rows(4, count=len(chosen))
            check(
                mapped(lambda v: lax.all_gather(v, "i", axis=1, tiled=True), x, chosen), x.ravel()
            )
    x, halves = rows(4), [list(range(0, n, 2)), list(range(1, n, 2))]
    want = np.stack([x[device % 2 :: 2].sum(0) for device in range(n)])
    check(mapped(lambda v: lax.psum(v, "i", axis_index_groups=halves), x), want)


def many_arrays():
    """One all-reduce of several types and of sizes on both sides of what is fused."""
    random, n = np.random.default_rng(0), jax.device_count()
    widths = [1, 7, 2048, 2049, 3, 70_001, 16, 5]
    types = map(jnp.dtype, ["float32", "int8", "bfloat16", "int32", "float16"])
    arrays = [whole_range.summands(random, (n, w), type) for type in types for w in widths]
    sums = jitted(lambda v: lax.psum(v, "i"))(list(map(spread, arrays)))
    for got, array in zip(sums, arrays, strict=True):
        check(got, whole_range.total(array))

    def in_a_loop(v):
        return lax.fori_loop(0, 3, lambda _, v: lax.pmax([v[1] + 1, v[0], v[2]], "i"), v)

    a, b, c = rows(4), rows(4) * 2, rows(9)
    maxima = jitted(in_a_loop)(list(map(spread, (a, b, c))))
    for got, want in zip(maxima, (b + 2, a + 1, c), strict=True):
        check(got, want.max(0))


def pool_threads():
    """Enough work that JAX leaves the main thread, many times over, with none of it awaited."""
    x = rows(96 * 96) % 3

    def squared(v):
        return lax.psum((v.reshape(96, 96) @ v.reshape(96, 96)).reshape(1, -1), "i")

    for result in [mapped(squared, x) for _ in range(8)]:
        check(result, sum((row.reshape(96, 96) @ row.reshape(96, 96)).ravel() for row in x))


def many_in_flight():
    """More launches than XLA lets run at once, which then wait on its own threads."""
    x = mapped(lambda v: v, rows(4, np.int32))
    spec, mesh = x.sharding.spec, x.sharding.mesh
    step = jax.jit(
        jax.shard_map(lambda v: 3 * v + lax.pmin(v, "i"), mesh=mesh, in_specs=spec, out_specs=spec)
    )
    want = rows(4, np.int32)
    for _ in range(2000):
        x, want = step(x), 3 * want + want.min(0)
    check(x, want)


def mesh():
    mesh = jax.make_mesh((jax.device_count(), 1), ("a", "b"))
    assert list(mesh.devices.flat) == jax.devices()
    assert mesh.axis_types == jax.make_mesh((1, 1), ("a", "b")).axis_types
    check_sum()


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
    jax.distributed.initialize()
    for name in sys.argv[2:] or [
        "collectives",
        "extremes",
        "types",
        "groups",
        "many_arrays",
        "pool_threads",
        "many_in_flight",
        "mesh",
    ]:
        globals()[name]()
    report(slices=len({device.slice_index for device in jax.devices()}))
