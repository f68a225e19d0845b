"""Runs a function with a branch whose callback raises, in the way that the argument names."""

import contextlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import RANK, check, report, spread
from jax import lax

jax.distributed.initialize()


def fail(*_):
    raise ValueError("the step is too small")


@jax.jit
def checked(u, weight=1.0):
    like, is_wrong = jax.ShapeDtypeStruct(u.shape, u.dtype), jnp.isnan(u).any()
    return lax.cond(is_wrong, lambda: jax.pure_callback(fail, like), lambda: u) * weight


good, bad = (spread(np.full((1024, 256), each, "f4")) for each in (1, np.nan))
match sys.argv[1]:
    case "good":
        assert (np.asarray(checked(good)) == 1).all()
        report()
    case "weights differ":
        checked(good, 1.0 + RANK).block_until_ready()
    case "raised":
        print(checked(bad).sum())
        print(good.sum())
    case "caught":
        with contextlib.suppress(Exception):
            checked(bad).block_until_ready()
        print(good.sum())
    case "debug":
        jax.jit(lambda u: (jax.debug.callback(fail), checked(u).sum()))(good)
        print(good.sum())
    case "not awaited":
        with contextlib.suppress(Exception):
            jax.jit(lambda u: jax.debug.callback(fail, u.sum()) or u + 1)(good).block_until_ready()
        with contextlib.suppress(Exception):
            jax.effects_barrier()
        check(good.sum(), np.float32(good.size))
        report()
    case unknown:
        raise ValueError(unknown)
