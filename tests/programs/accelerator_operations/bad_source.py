"""Broadcasts from the given device, or from a different one on each rank."""

import sys

import jax
import numpy as np
from common import RANK, jitted, report, rows, spread
from jax import lax

jax.distributed.initialize()
broadcast = jitted(lambda v: lax.pbroadcast(v[0], "i", v[1][0]))
source = RANK if sys.argv[1] == "RANK" else int(sys.argv[1])
sources = np.full(jax.device_count(), source, "i4")
broadcast((spread(rows(3)), spread(sources))).block_until_ready()
report()
