"""Rank 0 asks for the values of a sharded array in three ways, and expects an error."""

import jax
import numpy as np
import pytest
from common import RANK, check_sum, report, rows, spread

jax.distributed.initialize()
u = spread(rows(5))
if RANK == 0:
    for ask in (np.asarray, jax.device_get, type(u).tolist):
        with pytest.raises(RuntimeError, match=r"^Fetching value.*jaxmpi.gather") as caught:
            ask(u)
        assert caught.type is RuntimeError
check_sum()
report()
