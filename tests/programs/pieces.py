"""What the scripts of tests/scripts.py use. As a program, it runs those that its arguments name."""

import asyncio  # noqa: F401
import functools
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor  # noqa: F401
from multiprocessing.pool import ThreadPool  # noqa: F401

import jax.numpy as jnp  # noqa: F401
from common import RANK, jax, jitted, lax, np, os, report, spread, sys, time
from jax.experimental import multihost_utils

WIDTH = 6
RING = []


def start(seed, root):
    global _random
    _random = np.random.default_rng(seed)
    RING[:] = [(i, (i + 1) % jax.device_count()) for i in range(jax.device_count())]
    return root == RANK, root, jax.device_count()


def say(text):
    os.write(1, f"{text}\n".encode())


def same(got, want, only=True):
    """Not an assertion, so that a wrong value cannot pass for a refusal."""
    want = np.broadcast_to(want, got.shape)
    shards = getattr(got, "addressable_shards", None)
    for part, index in [(each.data, each.index) for each in shards] if shards else [(got, ...)]:
        if not np.array_equal(part, want[index]) and only:
            say(
                f"WRONG on rank {RANK}, line {sys._getframe(1).f_lineno}: {part}, not {want[index]}"
            )


def data():
    return _random.integers(-99, 99, (jax.device_count(), WIDTH), np.int32)


def rebuilt(array):
    shards = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)


def build(whole):
    """In one of JAX's ways that need no other rank."""
    array, way = spread(whole), int(whole.sum()) % 3
    if way == 0:
        return jax.make_array_from_process_local_data(array.sharding, whole[RANK : RANK + 1])
    return rebuilt(array) if way == 1 else array


def gathered(number):
    return multihost_utils.process_allgather(np.int32(number))


def scaled(factor):
    return jitted(lambda v: lax.psum(v * factor, "i"))


def timed(step):
    begin, result = time.monotonic(), step()
    assert time.monotonic() >= begin
    return result


def in_threads(*tasks):
    threads = [threading.Thread(target=task) for task in tasks]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)


both = jax.jit(lambda v: (v * 100, v + 1))
centred = jax.jit(lambda v: v - v.max())
summed = jax.jit(lambda v: jitted(functools.partial(lax.psum, axis_name="i"))(v))
shifted = jax.jit(lambda v: jitted(lambda v: lax.ppermute(v, "i", RING))(v))

if __name__ == "__main__":
    import jaxmpi._runtime.job

    jaxmpi._runtime.job.LONG_WAIT_SECONDS = 0.2  # A false alarm is then more likely too.
    jax.distributed.initialize()
    for path in sys.argv[1:]:
        say(f"running {path}")
        runpy.run_path(path)
    report()
