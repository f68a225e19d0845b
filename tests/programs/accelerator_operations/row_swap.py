"""A ragged all-to-all in which each device swaps one of its two rows with each."""

import jax
import numpy as np
from common import jitted, rows, spread
from jax import lax


def right_tables():
    count = jax.device_count()
    return np.array([[range(count), [1] * count, [i] * count, [1] * count] for i in range(count)])


def prepare(tables):
    """The function, and its arguments."""
    exchange = jitted(lambda v: lax.ragged_all_to_all(v[0][0], v[0][0], *v[1][0], axis_name="i"))
    return exchange, (spread(rows(2)), spread(tables.astype("i4")))
