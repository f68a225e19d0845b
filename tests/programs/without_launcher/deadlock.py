"""Each of three processes sums with the next, which waits for the one after."""

import os

import jax
from common import RANK, mapped, rows
from jax import lax

jax.distributed.initialize(os.environ["ADDRESS"], int(os.environ["SIZE"]), RANK)

pairs = [jax.devices()[:2], jax.devices()[1:], jax.devices()[::2]]
mapped(lambda v: lax.psum(v, "i"), rows(3, count=2), pairs[RANK]).block_until_ready()
