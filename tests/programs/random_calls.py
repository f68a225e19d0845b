"""Seeded random groups, types, operators, lengths and alignments against NumPy, without JAX."""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor

import bare
import ml_dtypes
import numpy as np
import whole_range

DEVICES = 2
KINDS = ("all-reduce", "reduce-scatter", "all-gather", "all-to-all", "permute")
OPS = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
TYPES = [np.dtype(code) for code in "?bBhHiIlLefdFD"]
TYPES.append(np.dtype(ml_dtypes.bfloat16))


def values(random, shape, dtype, op):
    """Such that any order of operations is exact, but 16-bit sums need their 32 bits."""
    if op == "sum":
        return whole_range.summands(random, shape, dtype)
    if op != "product" or dtype.kind in "biu":
        return whole_range.anything(random, shape, dtype)
    array = random.choice([-2, -1, 0.5, 1, 3], shape)
    if dtype.kind == "c":
        array = array * random.choice([1, 1j, 1 + 1j], shape)
    return array.astype(dtype)


def expected(kind, op, inputs, sources):
    members = len(inputs)
    if kind == "permute":
        return [
            np.zeros_like(inputs[0]) if source is None else inputs[source] for source in sources
        ]
    if kind == "all-gather":
        return [inputs.ravel()] * members
    if kind == "all-to-all":
        return [
            np.concatenate(blocks)
            for blocks in zip(*(np.split(row, members) for row in inputs), strict=True)
        ]
    half = inputs.dtype.name in ("float16", "bfloat16")
    wide = inputs.astype(np.float32) if half else inputs
    total = OPS[op].reduce(wide, 0, wide.dtype).astype(inputs.dtype)
    return [total] * members if kind == "all-reduce" else np.split(total, members)


def misaligned(random, array):
    offset = int(random.integers(9))
    return np.full(offset + array.nbytes, 0xAB, np.uint8)[offset:]


def play(native, rank, random, group, kind, dtype, op, count, inexact=False):
    members = len(group)
    shape = (members, count * (members if kind in ("reduce-scatter", "all-to-all") else 1))
    inputs = random.standard_normal(shape, dtype) if inexact else values(random, shape, dtype, op)
    sources = [None if random.random() < 0.2 else int(s) for s in random.permutation(members)]
    want = expected(kind, op, inputs, sources)
    sends = [misaligned(random, row) for row in inputs]
    in_place = kind == "all-reduce" and random.random() < 0.5
    recvs = sends if in_place else [misaligned(random, row) for row in want]

    def member(index):
        sends[index][:] = inputs[index].view(np.uint8)
        targets = [target for target, source in enumerate(sources) if source == index]
        native.run(
            group, index, kind, dtype.name, op, sends[index], recvs[index], sources[index], targets
        )
        got, what = recvs[index].copy().view(dtype), f"{kind} {op} {dtype} {count} {group}"
        if inexact:
            np.testing.assert_allclose(got, want[index], atol=1e-5, err_msg=what)
        else:
            same = (got == want[index]) | ((got != got) & (want[index] != want[index]))
            assert same.all(), what
        return hashlib.sha256(got).hexdigest()

    with ThreadPoolExecutor(DEVICES) as threads:
        return list(threads.map(member, [i for i in range(members) if group[i][0] == rank]))


def play_randomly(job, rounds, seed=0):
    np.seterr(all="ignore")
    world = job.world
    everyone = [(process, index) for process in range(world.size) for index in range(DEVICES)]
    job.native.set_device_count(len(everyone))
    random = np.random.default_rng(seed)
    for number in range(rounds):
        pool = everyone if number % 3 else everyone[::DEVICES]
        group = [
            pool[i] for i in random.permutation(len(pool))[: random.integers(1, len(pool) + 1)]
        ]
        group = everyone if number % 7 == 0 else group
        dtype, op = TYPES[random.integers(len(TYPES))], list(OPS)[random.integers(4)]
        count = int(random.integers(2 ** random.integers(1, 15)))
        count = 70_001 if number % 37 == 0 else count
        play(job.native, world.rank, random, group, KINDS[number % 5], dtype, op, count)
    return everyone


def main(job, rounds):
    world, everyone = job.world, play_randomly(job, rounds)
    # Where the order of a sum matters, all members get the same bits, and get them again.
    for count in (1000, 900_001):
        sums = [
            play(
                job.native,
                world.rank,
                np.random.default_rng(1),
                everyone,
                KINDS[0],
                np.dtype("f4"),
                "sum",
                count,
                True,
            )
            for _ in range(5)
        ]
        assert len({d for each in world.allgather_json(sums) for run in each for d in run}) == 1


if __name__ == "__main__":
    with bare.running() as (job, facts):
        main(job, int(sys.argv[1]))
        facts |= job.native.traffic()
