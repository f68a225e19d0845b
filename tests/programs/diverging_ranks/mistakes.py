"""After one sum in step, the ranks make the mistake that the argument names."""

import contextlib
import logging
import multiprocessing.pool
import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import RANK, check, jitted, mapped, rows, set_mesh, spread
from energies import check_energy, energy, log_error, start
from jax import lax
from jax.sharding import PartitionSpec as P
from matching import scaled, staggered, task

x = start()
# A tuple keeps two calls on one line, so that their lines cannot tell them apart.
match sys.argv[1]:
    case "logging":
        RANK or print(log_error(spread(x))), check_energy()
    case "length":
        mapped(lambda v: lax.ppermute(v, "i", [(0, 1)]), rows(4 + 4 * RANK)).block_until_ready()
    case "type":
        check(scaled(1)(spread(x.astype("i4" if RANK else "f4"))), np.int32(0))
    case "operator":
        check(scaled(1, "max" if RANK else "sum")(spread(x)), np.float32(0))
    case "kind":
        check(scaled(1, "exchange" if RANK else "sum")(spread(x)), np.float32(0))
    case "pairs":
        check(mapped(lambda v: lax.ppermute(v, "i", [(RANK, 1 - RANK)]), x), np.float32(1))
    case "another array":
        RANK or print(spread(rows(9)).sum()), check(spread(x).sum(), x.sum())
    case "another sharding":
        with set_mesh(spread(x).sharding.mesh):
            columns = jax.jit(lambda v: v * 2, out_shardings=P(None, "i"))(spread(x))
        if RANK == 0:
            print(jnp.max(columns))
        check(jnp.max(spread(x)), x.max())
    case "beside an idle pool":
        pool = multiprocessing.pool.ThreadPool(2)
        if RANK == 0:
            print(log_error(spread(x)))
        check_energy()
    case "another lambda":
        if RANK == 0:
            print(jax.jit(lambda v: (v * 2).sum())(spread(x)))
        check(jax.jit(lambda v: (v * 3).sum())(spread(x)), x.sum() * 3)
    case "another pmap":

        def squares(v):
            return lax.psum(v * v, "i")

        if RANK == 0:
            print(jax.pmap(squares, "i")(x[:1]))
        assert (np.asarray(jax.pmap(lambda v: lax.psum(v, "i"), "i")(x[:1])) == 2 * x[0]).all()
    case "another order":
        for each in [task(k, "sum", 9) for k in (2, 3)][:: 1 - 2 * RANK]:
            each()
    case "a send that nobody takes":
        shift = scaled(1, "shift")
        for _ in range(2 - RANK):
            shift(spread(x)).block_until_ready()
        for _ in range(2):
            check_energy()
        check(log_error(spread(x)) if RANK else energy(spread(x)), np.float32(0))
    case "a failed run":

        def gate(v):
            assert RANK == 0 or v.sum() > 0
            return v

        step = jitted(lambda v: lax.psum(jax.pure_callback(gate, v, v), "i"))
        logging.disable()
        for factor in (1, 0, 2):
            with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):
                check(step(spread(x * factor)), x.sum(0) * factor)
    case "in a thread":
        staggered(lambda: (RANK or print(log_error(spread(x))), check_energy()), int)
    case "threads in another order":
        staggered(task(2, "sum", 9), task(3, "sum", 9))
    case unknown:
        raise ValueError(unknown)
