"""What this node's network card sends for one call."""

from pathlib import Path

import jax
import numpy as np
from common import check_sum, jitted, report, spread
from jax import lax


def sent():
    check_sum()
    folder = Path("/sys/class/net/eth0/statistics")
    return {unit: int((folder / f"tx_{unit}").read_text()) for unit in ("packets", "bytes")}


def measure(collective, widths, calls):
    run = jitted(collective)
    arrays = [spread(np.ones((jax.device_count(), width), np.float32)) for width in widths]
    jax.block_until_ready(run(arrays))
    before = sent()
    for _ in range(calls):
        jax.block_until_ready(run(arrays))
    return {unit: (count - before[unit]) / calls for unit, count in sent().items()}


jax.distributed.initialize()
blocks = [16 * jax.device_count()]
report(
    **{
        "all-to-all": measure(lambda v: lax.all_to_all(v, "i", 1, 1, tiled=True), blocks, 100),
        "100 arrays": measure(lambda v: lax.psum(v, "i"), [16] * 100, 30),
        "16 MiB": measure(lambda v: lax.psum(v, "i"), [1 << 22], 2),
    }
)
