"""Random programs, threads and groups, of which one rank runs a wrong version. Argument: a seed."""

import dataclasses
import random
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
from common import RANK, os, report
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxmpi._runtime.job

MISTAKES = ("extra", "missing", "order", "length", "type", "operator", "none")
TYPES = ("float32", "int32", "bfloat16", "int8")
# For n devices: what each does to its row, and what NumPy makes of all rows.
OPERATIONS = {
    "sum": (lambda v, n: lax.psum(v, "i"), lambda x, n: x.sum(0)),
    "max": (lambda v, n: lax.pmax(v, "i"), lambda x, n: x.max(0)),
    "min": (lambda v, n: lax.pmin(v, "i"), lambda x, n: x.min(0)),
    "scatter": (
        lambda v, n: lax.psum_scatter(v, "i", scatter_dimension=1, tiled=True),
        lambda x, n: x.sum(0).reshape(n, -1),
    ),
    "gather": (lambda v, n: lax.all_gather(v, "i", axis=1, tiled=True), lambda x, n: x.ravel()),
    "exchange": (
        lambda v, n: lax.all_to_all(v, "i", 1, 1, tiled=True),
        lambda x, n: x.reshape(n, n, -1).swapaxes(0, 1).reshape(x.shape),
    ),
    "shift": (
        lambda v, n: lax.ppermute(v, "i", [(i, i + 1) for i in range(n - 1)]),
        lambda x, n: np.vstack([0 * x[:1], x[:-1]]),
    ),
}


@dataclasses.dataclass(frozen=True)
class Program:
    name: str
    factor: int
    ranks: tuple
    operation: str
    type: str
    length: int

    def rows(self, run):
        values = np.random.default_rng([self.factor, run])
        return values.integers(0, 4, (len(self.ranks), self.length))

    def sharding(self):
        devices = np.array(jax.devices())[list(self.ranks)]
        return NamedSharding(Mesh(devices, "i"), PartitionSpec("i"))

    def compile(self):
        def body(v):
            return OPERATIONS[self.operation][0](v * self.factor, len(self.ranks))

        body.__name__, sharding = self.name, self.sharding()
        specs = {"in_specs": sharding.spec, "out_specs": sharding.spec}
        mapped = jax.shard_map(body, mesh=sharding.mesh, check_vma=False, **specs)
        shape = jax.ShapeDtypeStruct(self.rows(0).shape, jnp.dtype(self.type), sharding=sharding)
        return jax.jit(mapped).lower(shape).compile()

    def run(self, compiled, run):
        rows = self.rows(run)
        typed = rows.astype(jnp.dtype(self.type))
        got = compiled(jax.make_array_from_callback(rows.shape, self.sharding(), typed.__getitem__))
        want = OPERATIONS[self.operation][1](rows * self.factor, len(self.ranks))
        return got, np.broadcast_to(want, got.shape)


def plan(seed):
    """The number of ranks, the mistake, its rank, and each thread's right and wrong programs."""
    choose = random.Random(seed)
    size, mistake = choose.randint(2, 4), MISTAKES[seed % len(MISTAKES)]
    culprit, factors = choose.randrange(size), iter(range(1, 9))
    lengths, types = choose.sample([12, 12, 1200, 48_000], 2), choose.sample(TYPES, 2)
    operations = choose.choices(list(OPERATIONS), k=2)

    def program(needs_culprit=False):
        """They are much alike, so that their calls could be taken for each other."""
        ranks = list(range(size))
        if choose.random() < 0.4:
            ranks = choose.sample(ranks, choose.randint(2, size))
        if needs_culprit and culprit not in ranks:
            ranks[0] = culprit
        factor = next(factors)
        usual = (choose.choices(each, [4, 1])[0] for each in (operations, types, lengths))
        return Program(f"step_{factor}", factor, tuple(ranks), *usual)

    threads = []
    for _ in range(choose.choice([1, 1, 2])):
        programs = [program(True), program(True), program()]
        threads.append(programs + choose.choices(programs, k=3))
        choose.shuffle(threads[-1])
    right, wrong = threads[0], list(threads[0])
    own = [at for at, each in enumerate(right) if culprit in each.ranks]
    at = choose.choice(own)
    if mistake == "extra":
        wrong.insert(at, choose.choice([program(True), right[choose.choice(own)]]))
    elif mistake == "missing":
        del wrong[at]
    elif mistake == "order":
        other = choose.choice([each for each in own if right[each] != right[at]])
        wrong[at], wrong[other] = right[other], right[at]
    elif mistake != "none":
        field, choices = {
            "length": ("length", [24, 1212, 96_000]),
            "type": ("type", TYPES),
            "operator": ("operation", OPERATIONS),
        }[mistake]
        value = choose.choice([each for each in choices if each != getattr(right[at], field)])
        wrong[at] = dataclasses.replace(right[at], **{field: value})
    return size, mistake, culprit, threads, [wrong, *threads[1:]]


def work(programs, choose):
    compiled, runs, unchecked = {}, {}, []
    for program in programs:
        if RANK not in program.ranks:
            continue
        compiled[program] = compiled.get(program) or program.compile()
        runs[program] = runs.get(program, 0) + 1
        unchecked.append((program, *program.run(compiled[program], runs[program])))
        while unchecked and choose.random() < 0.7:
            check(*unchecked.pop(0))
        threading.Event().wait(choose.random() * 0.03)
    for each in unchecked:
        check(*each)


def check(program, got, want):
    (shard,) = got.addressable_shards
    if not np.array_equal(np.asarray(shard.data).astype(int), want[shard.index]):
        os.write(1, f"WRONG on rank {RANK}: {program}\n".encode())


if __name__ == "__main__":
    seed = int(sys.argv[1])
    _, _, culprit, right, wrong = plan(seed)
    jaxmpi._runtime.job.LONG_WAIT_SECONDS = 0.2  # A false alarm is then more likely too.
    jax.distributed.initialize()
    jax.devices()
    tasks = [
        (programs, random.Random(f"{seed} {RANK} {number}"))
        for number, programs in enumerate(wrong if culprit == RANK else right)
    ]
    # Which of them the main thread takes differs between the ranks.
    tasks[0][1].shuffle(tasks)
    others = [threading.Thread(target=work, args=task) for task in tasks[1:]]
    for thread in others:
        thread.start()
    work(*tasks[0])
    for thread in others:
        thread.join()
    report()
