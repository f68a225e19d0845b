"""Finds the functions of JAX that make a large sharded array whole. It compiles, and runs nothing.

    python census.py [--scalapack] [NAME or FAMILY ...]

It prints one JSON object: how many functions it has tried, and by family those that are whole.
For each of those it gives the largest array on a device, or else XLA's plan for a device's memory,
as a share of that on one device.
To see what stock JAX does, set JAXMPI_TUNE=sharded_operations=off.

ScaLAPACK does not serve several devices of one process. `--scalapack` compiles as if it did.
"""

import json
import math
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from census_cases import CASES, DEVICES, N, Operand
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmpi._jax import programs

# A device should hold 1/24 of an array. These leave room for halos and for buffers of exchanges.
WHOLE_SHARE_OF_OPERAND, WHOLE_SHARE_OF_LARGEST, WHOLE_SHARE_OF_PLAN = 1 / 4, 1 / 8, 1 / 3
# Plain machine code is several times as quick to make, and changes none of the findings.
QUICK = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version__.startswith("0.10."):  # 0.12 lacks the flag, and would abort.
    QUICK += " --xla_cpu_use_fusion_emitters=false"
THREADS = 2  # XLA compiles one case while Python traces the next.


def program_of(case):
    """A function of the case's operands alone, and those operands."""

    def is_operand(each):
        return isinstance(each, Operand)

    def is_leaf(each):
        return is_operand(each) or hasattr(each, "_fields")

    leaves, tree = jax.tree.flatten((case.arguments, case.options), is_leaf)

    def program(*arrays):
        given = iter(arrays)
        arguments, options = tree.unflatten(next(given) if is_operand(e) else e for e in leaves)
        return jax.tree.leaves(case.function(*arguments, **options))

    return program, list(filter(is_operand, leaves))


def sharded(result, mesh):
    """Asks for a large result in shards. JAX cannot return uneven ones, so those are reduced."""
    if result.size < N // DEVICES:
        return result
    # The first axis that gives each device a few rows, or else the longest.
    axis = max(range(result.ndim), key=lambda at: min(result.shape[at], 4 * DEVICES))
    result = lax.with_sharding_constraint(result, NamedSharding(mesh, P(*[None] * axis, "i")))
    return jnp.abs(result).max() if result.shape[axis] % DEVICES else result


def lowered_for(case, devices):
    mesh, (program, operands) = Mesh(np.array(devices), "i"), program_of(case)
    shapes = [
        jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*["i"] * is_sharded)))
        for shape, dtype, is_sharded in operands
    ]
    with jax.set_mesh(mesh):
        jitted = jax.jit(lambda *arrays: [sharded(each, mesh) for each in program(*arrays)])
        return jitted.lower(*shapes)


def largest_unsplit(lowered):
    """In elements, of the arrays of the program before XLA splits them."""
    shapes = set(re.findall(r"tensor<((?:\d+x)*)", lowered.as_text()))
    return max(math.prod(map(int, each.split("x")[:-1])) for each in shapes)


def largest_held(compiled):
    """In elements. The arrays inside a fusion never exist, so they do not count."""
    text = compiled.as_text()
    fused = set(re.findall(r" fusion\(.*calls=(%[\w.-]+)", text))
    bodies = re.findall(r"^(?:ENTRY )?(%[\w.-]+) .*\{\n((?:  .*\n)*)\}", text, re.MULTILINE)
    held = "".join(body for name, body in bodies if name not in fused)
    shapes = re.findall(r"\b(?:pred|[a-z]+\d+)\[([\d,]*)\]", held)
    return max(math.prod(map(int, filter(None, each.split(",")))) for each in shapes)


def planned_bytes(compiled):
    plan = compiled.memory_analysis()
    return plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes


def evidence_of_whole(name):
    """None if the case stays sharded."""
    try:
        lowered = lowered_for(CASES[name], jax.devices())
        compiled = lowered.compile()
    except Exception as error:
        error.add_note(f"The case is {name}.")
        raise
    largest, unsplit = largest_held(compiled), largest_unsplit(lowered)
    if largest >= max(WHOLE_SHARE_OF_OPERAND * N, WHOLE_SHARE_OF_LARGEST * unsplit):
        return {"largest": round(largest / unsplit, 2)}
    # The plan counts too, as a device may hold all of an array in many small pieces.
    if planned_bytes(compiled) < N * np.dtype(np.float32).itemsize:
        return None
    alone = lowered_for(CASES[name], jax.devices()[:1]).compile()
    share = planned_bytes(compiled) / planned_bytes(alone)
    return {"plan": round(share, 2)} if share >= WHOLE_SHARE_OF_PLAN else None


def chosen(words):
    def is_named(name, word):
        return word in (name, name.partition("(")[0], CASES[name].family)

    if unknown := [word for word in words if not any(is_named(name, word) for name in CASES)]:
        sys.exit(f"no function or family is called {', '.join(unknown)}")
    return [name for name in CASES if not words or any(is_named(name, word) for word in words)]


def main():
    names = chosen([each for each in sys.argv[1:] if each != "--scalapack"])
    if "--scalapack" in sys.argv:
        programs.building.has_scalapack_for = programs.loading.has_scalapack_for = lambda *_: True
    tuning = ["whole_array_bytes=1M", os.environ.get("JAXMPI_TUNE")]
    os.environ["JAXMPI_TUNE"] = ",".join(filter(None, tuning))
    os.environ["XLA_FLAGS"] = f"{QUICK} {os.getenv('XLA_FLAGS', '')}"
    jax.config.update("jax_num_cpu_devices", DEVICES)
    jax.distributed.initialize()
    whole = {}
    with ThreadPoolExecutor(THREADS) as pool:
        for name, evidence in zip(names, pool.map(evidence_of_whole, names), strict=True):
            if evidence:
                whole.setdefault(CASES[name].family, {})[name] = evidence
    functions = {name.partition("(")[0] for name in names}
    print(json.dumps({"functions": len(functions), "cases": len(names), "whole": whole}))


if __name__ == "__main__":
    main()
