"""Prints a sharded array on rank 0, and asks for its values on all ranks."""

import numpy as np
from common import RANK, report, rows, spread

u = spread(rows(1 << 18))
if RANK == 0:
    print(u, repr(u), f"{u}")
assert (np.asarray(u) == rows(1 << 18)).all()
import laptop  # noqa: E402, F401  It asks in every other way as it is imported.

report()
