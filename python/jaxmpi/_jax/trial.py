"""Has a jaxlib that is newer than jaxmpi prove itself on real collectives.

Its symbols may have kept their names and changed their meaning. That would crash the process, so
the trial runs in one of its own, once for the job.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmpi import _native
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi.session import Comm
from jaxmpi._jax import internals, programs, trampoline
from jaxmpi._runtime import tuning

_DEVICES = 5  # XLA keeps up to four blocks of an all-to-all in one way, and more in another.
_SECONDS = 120


def objection(world: Comm) -> str | None:
    """Every rank gets rank 0's verdict."""
    verdict: str | None = world.broadcast_json(_try_in_child() if world.rank == 0 else None, 0)
    return verdict


def _try_in_child() -> str | None:
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "PJRT_NPROC": str(2 * _DEVICES),
        "JAX_NUM_CPU_DEVICES": str(_DEVICES),
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "0",
    }
    failed = "it is newer than any tested, and failed a trial of its collectives"
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{failed} ({type(error).__name__})"
    if child.returncode == 0:
        return None
    return f"{failed} ({(child.stderr.splitlines() or [f'status {child.returncode}'])[-1]})"


def _cases(x: Any) -> Iterator[tuple[str, Callable[[Any], Any], Any]]:
    n = len(x)
    total = x.sum(0, x.dtype)
    yield "sum", lambda v: lax.psum(v, "i"), total
    yield "max", lambda v: lax.pmax(v, "i"), x.max(0)
    yield "min", lambda v: lax.pmin(v, "i"), x.min(0)
    yield (
        "reduce-scatter",
        lambda v: lax.psum_scatter(v, "i", scatter_dimension=1, tiled=True),
        total.reshape(n, -1),
    )
    yield "all-gather", lambda v: lax.all_gather(v, "i", axis=1, tiled=True), x.ravel()
    yield (
        "all-to-all",
        lambda v: lax.all_to_all(v, "i", 1, 1, tiled=True),
        x.reshape(n, n, -1).swapaxes(0, 1).reshape(x.shape),
    )
    yield (
        "permute",
        lambda v: lax.ppermute(v, "i", [(i + 1, i) for i in range(n - 1)]),
        np.vstack([x[1:], np.zeros_like(x[:1])]),
    )


def _check(devices: list[Any], type: str) -> None:
    x = np.random.default_rng(0).integers(-99, 99, (len(devices), 3000 * len(devices))).astype(type)
    names, functions, wanted = zip(*_cases(x), strict=True)
    mesh, rows = Mesh(np.array(devices), "i"), PartitionSpec("i")
    program = jax.shard_map(
        lambda v: [function(v) for function in functions],
        mesh=mesh,
        in_specs=rows,
        out_specs=rows,
        check_vma=False,
    )
    results = jax.jit(program)(jax.device_put(x, NamedSharding(mesh, rows)))
    for name, got, want in zip(names, results, wanted, strict=True):
        if not (np.asarray(got) == want).all():
            raise Error(f"a wrong {name} of {type}")


def _main() -> None:
    job = _native.Job.alone(tuning.for_native())
    job.serve_xla(1)
    if problem := trampoline.attach():
        raise Error(problem)
    trampoline.start()
    _native.allow_larger_pool(_DEVICES)
    client = internals.make_local_mpi_client()
    programs.Follower(job, attached=True).follow(client)
    devices = client.devices()
    checks = [(devices, "float32"), (devices[::-2], "int8"), (devices[1:3], "float16")]
    for check in checks:
        _check(*check)
    checks.append((devices[:2], "uint32"))  # Another thread's programs go to other pools.
    ThreadPoolExecutor().submit(_check, *checks[-1]).result()
    if job.pairings() != sum(len(group) for group, _ in checks):
        raise Error("its calls do not say which program they belong to")


if __name__ == "__main__":
    _main()
