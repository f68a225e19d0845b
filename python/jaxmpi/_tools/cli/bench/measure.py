"""One rank of the benchmark."""

import argparse
import contextlib
import itertools
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxmpi._bootstrap.errors import Error
from jaxmpi._jax.info import info
from jaxmpi._jax.private import contexts
from jaxmpi._runtime import tuning
from jaxmpi._runtime.rank import this_rank
from jaxmpi._tools.cli.bench import arrays, cases, peers, programs, results
from jaxmpi._tools.cli.bench.cases import Case, Run

_ROUND_SECONDS = 0.1
_LEAST_REPEATS, _MOST_REPEATS = 8, 20_000
_TRAIN_TOLERANCE = 0.05  # Of the largest gradient, which is tiny beside the float32 weights.


def run(options: argparse.Namespace) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)
    jax.config.update("jax_cpu_collectives_implementation", "mpi")
    jax.distributed.initialize()
    rank, ranks = jax.process_index(), jax.process_count()
    if info()["backend"] != "mpi" or this_rank.job is None or ranks < 2:
        raise Error("the benchmark needs two or more ranks on jaxmpi. See `jaxmpi doctor`.")
    kind = "programs" if options.programs else "arrays" if options.arrays else "results"
    measure, table = {
        "results": (_rows, results.table),
        "programs": (_program_rows, results.program_table),
        "arrays": (_array_rows, results.array_table),
    }[kind]
    with _without_stdout():
        rows = list(measure(options, rank, ranks))
    if rank != 0:
        return
    setup = {"ranks": ranks, "jax": jax.__version__, "kernels": tuning.kernels()}
    setup |= {
        "library": info()["library_version"],
        "shared_memory": this_rank.job.node.shared_memory,
    }
    print(table(setup, rows))
    if options.json:
        found = {"setup": setup, "results": [], kind: rows}
        options.json.write_text(json.dumps(found, indent=1) + "\n")
    if options.plot:
        results.plot(rows, options.plot)


@contextlib.contextmanager
def _without_stdout() -> Iterator[None]:
    """gloo greets each peer there."""
    kept = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)


def _rows(options: argparse.Namespace, rank: int, ranks: int) -> Iterable[results.Row]:
    ways, backends = peers.available(options.peers)
    collectives = [name for name in options.operations if name != "train"]
    plan = list(itertools.product(options.types, collectives, options.sizes))
    if "train" in options.operations:
        plan.append(("float32", "train", cases.TRAIN_BYTES))
    rows: dict[int, results.Row] = {}
    # gloo's reduce-scatter fixes the size of its sockets' buffers, which slows all that follows.
    order = sorted(range(len(plan)), key=lambda place: plan[place][1] == "reduce_scatter")
    for number, place in enumerate(order, 1):
        dtype, operation, size = plan[place]
        if rank == 0:
            step = f"{operation} {dtype} {results.size_text(size)}"
            print(f"[{number}/{len(plan)}] {step}", file=sys.stderr, flush=True)
        with contexts.using_x64(dtype == "float64"):
            if operation == "train":
                runs = {name: _checked_training(name, each) for name, each in backends.items()}
            else:
                width = np.dtype(dtype).itemsize
                count = max(1, size // width // ranks) * ranks
                case, size = Case(operation, np.dtype(dtype), count, rank, ranks), count * width
                runs = {name: r for name, way in ways.items() if (r := _checked(name, way, case))}
            traffic = _traffic_of_one_call(runs["jaxmpi"])
            times = _time_in_turns(runs, options.rounds)
        rows[place] = {
            "operation": operation,
            "type": dtype,
            "bytes": size,
            "seconds": times,
            "traffic": traffic,
        }
    return [rows[place] for place in range(len(plan))]


def _program_rows(options: argparse.Namespace, rank: int, ranks: int) -> Iterable[results.Row]:
    backends = peers.available({"gloo"} & set(options.peers))[1]
    backends["alone"] = jax.local_devices()
    for number, name in enumerate(options.programs, 1):
        if rank == 0:
            print(f"[{number}/{len(options.programs)}] {name}", file=sys.stderr, flush=True)
        runs = {}
        for peer, devices in backends.items():
            runs[peer], is_right = programs.prepare(name, devices)
            if not is_right:
                raise Error(f"{peer} gave a wrong step of {name}. Please report this bug.")
        traffic = _traffic_of_one_call(runs["jaxmpi"])
        seconds = _time_in_turns(runs, options.rounds, least_repeats=2)
        yield {"operation": name, "type": "float32", "seconds": seconds, "traffic": traffic}


def _array_rows(options: argparse.Namespace, rank: int, ranks: int) -> Iterable[results.Row]:
    backends = peers.available({"gloo"} & set(options.peers))[1] | {"alone": jax.local_devices()}
    for number, name in enumerate(options.arrays, 1):
        if rank == 0:
            print(f"[{number}/{len(options.arrays)}] {name}", file=sys.stderr, flush=True)
        problem, runs = arrays.problem(name, ranks), {}
        all = {peer: arrays.in_jax(devices, problem) for peer, devices in backends.items()}
        all |= {peer: way(name, problem) for peer, way in arrays.other_ways(options.peers).items()}
        for peer, (call, pieces) in ((peer, each) for peer, each in all.items() if each):
            if multihost_utils.process_allgather(arrays.is_right(pieces, problem.expected)).all():
                runs[peer] = peers.repeated(call)
            elif peer == "jaxmpi":
                raise Error(f"jaxmpi gave wrong values for {name}. Please report this bug.")
            elif rank == 0:
                print(f"{peer} gave wrong values, and is left out", file=sys.stderr, flush=True)
        traffic = _traffic_of_one_call(runs["jaxmpi"])
        seconds = _time_in_turns(runs, options.rounds, least_repeats=1)
        type = str(problem.arguments[0].dtype)
        yield {"operation": name, "type": type, "seconds": seconds, "traffic": traffic}


def _checked(name: str, way: peers.Peer, case: Case) -> Run | None:
    prepared = way(case)
    if prepared is None:
        return None
    run, result = prepared
    if result is not None and not np.array_equal(result, case.expected()):
        raise Error(f"{name} gave wrong values for {case}. Please report this bug.")
    return run


def _checked_training(name: str, devices: list[Any]) -> Run:
    run, error = cases.training(devices)
    if not error() < _TRAIN_TOLERANCE:
        raise Error(f"{name} gave a wrong training step. Please report this bug.")
    return run


def _traffic_of_one_call(run: Run) -> dict[str, dict[str, int]]:
    assert this_rank.job
    counts = [this_rank.job.native.traffic()]
    for repeats in (1, 2):
        run(repeats)
        counts.append(this_rank.job.native.traffic())
    before, after, last = counts
    if all(last[path]["calls"] - after[path]["calls"] < 2 for path in last):
        raise Error("XLA took the collective out of the timed loop. Please report this bug.")
    return {
        path: {unit: n - before[path][unit] for unit, n in after[path].items()} for path in after
    }


def _time_in_turns(
    runs: dict[str, Run], rounds: int, least_repeats: int = _LEAST_REPEATS
) -> dict[str, list[float]]:
    """Taking turns lets a change in the machine's state affect all peers alike."""

    def seconds(run: Run, repeats: int) -> float:
        start = time.perf_counter()
        run(repeats)
        mine = np.float32(time.perf_counter() - start)
        return float(multihost_utils.process_allgather(mine).max()) / repeats

    repeats = {}
    for name, run in runs.items():
        seconds(run, 2)
        fits = int(_ROUND_SECONDS / seconds(run, least_repeats))
        repeats[name] = max(least_repeats, min(_MOST_REPEATS, fits))
    turns = [
        {name: seconds(run, repeats[name]) for name, run in runs.items()} for _ in range(rounds)
    ]
    return {name: [turn[name] for turn in turns] for name in runs}
