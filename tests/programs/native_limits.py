"""Long runs and counters of the native code, without JAX. The arguments name them."""

import itertools
import sys

import bare
import numpy as np


def summed(count, group=None):
    group = group or [(process, 0) for process in range(size)]
    send, recv = np.full(count, rank + 1, np.int32), np.empty(count, np.int32)
    index = [process for process, _ in group].index(rank)
    job.native.run(group, index, "all-reduce", "int32", "sum", send.view("u1"), recv.view("u1"))
    assert recv[0] == recv[-1] == size * (size + 1) // 2


def long_run():
    sizes = []
    for calls in (5_000, 100_000):
        for number in range(calls):
            summed(20_000 if number % 100 == 0 else 4)
        sizes.append(bare.resident())
    return {"growth": sizes[1] - sizes[0]}


def many_groups():
    before = bare.resident()
    for indices in itertools.product(range(55), repeat=size):
        summed(4, list(enumerate(indices)))
    return {"bytes_a_group": (bare.resident() - before) / 55**size}


def idle_groups():
    """Each is used again later, and the first all the time."""
    sizes = []
    for index in range(400):
        for used in (index, index // 2, 0):
            summed(1 << 18, [(process, used) for process in range(size)])
        sizes.append(bare.resident())
    return {"share_kept": (sizes[-1] - sizes[99]) / 300 / ((sizes[12] - sizes[2]) / 10)}


def counters():
    found = {}
    for name, count in (("small", 1), ("medium", 1 << 15), ("chunk", 1 << 17), ("large", 1 << 21)):
        before = job.native.traffic()
        summed(count)
        after = job.native.traffic()
        found[name] = {
            p: {unit: n - before[p][unit] for unit, n in after[p].items()} for p in after
        }
    return found


def counters_of_the_whole_job():
    """As in a JAX job, where the MPI library may take sums over all devices."""
    job.native.set_device_count(size)
    return {"whole_job": counters()}


with bare.running() as (job, facts):
    rank, size = job.world.rank, job.world.size
    for name in sys.argv[1:]:
        facts |= globals()[name]()
