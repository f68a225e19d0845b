"""Compiles a Cholesky factorisation of a sharded matrix, and uses it as the argument says."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from common import RANK, check, report, spread

way = sys.argv[1]
jax.distributed.initialize()
a = np.eye(1024, dtype="f4") * 4
function = (
    (lambda a: jnp.linalg.cholesky(a).diagonal()) if way == "diagonal" else jnp.linalg.cholesky
)
factor = jax.jit(function).lower(spread(a)).compile()
match way:
    case "whole":
        check(factor(spread(a)), a / 2)
    case "diagonal":
        check(factor(spread(a)), np.float32(2))
    case "beside mpi4py":
        from mpi4py import MPI

        solving = ThreadPoolExecutor().submit(
            lambda: [check(factor(spread(a)), a / 2) for _ in "1234"]
        )
        while not solving.done():
            MPI.COMM_WORLD.Iprobe()
            time.sleep(0.0002)
        solving.result()
    case "out of step":
        jax.block_until_ready((jax.jit(jnp.linalg.inv) if RANK else factor)(spread(a)))
    case unknown:
        raise ValueError(unknown)
report(by_library="jaxmpi_scalapack" in factor.as_text())
