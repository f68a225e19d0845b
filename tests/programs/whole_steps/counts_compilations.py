"""Runs programs on all, some and single devices, and reports how many missed the cache."""

import jax
import numpy as np
from common import RANK, check, check_sum, mapped, report, rows
from jax import lax

jax.config.update("jax_num_cpu_devices", 2)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
jax.distributed.initialize()
check_sum()
for devices in [jax.local_devices()[::-1]] + [jax.devices()[2:]] * (RANK > 0):
    x = rows(3, count=len(devices))
    total = mapped(lambda v: lax.psum(v, "i") + lax.axis_index("i"), x, devices)
    check(total, x.sum(0) + np.arange(len(devices), dtype=np.float32)[:, None])
for device in jax.local_devices():
    doubled = jax.jit(lambda v: v * (RANK + 2))(jax.device_put(np.float32(3), device))
    assert (doubled, doubled.devices()) == (3 * (RANK + 2), {device})
kinds = [event.rpartition("/")[2] for event in events]
report(compiled=kinds.count("compile_requests_use_cache") - kinds.count("cache_hits"))
