"""Passes device_put other devices on each rank, expects an error, and goes on."""

import jax
import pytest
from common import RANK, check, check_sum, report, rows, spread
from jax.sharding import PartitionSpec as P

import jaxmpi._runtime.job

jaxmpi._runtime.job.LONG_WAIT_SECONDS = 0.2
jax.distributed.initialize()
devices, x = jax.devices(), rows(3)
everywhere = jax.NamedSharding(spread(x).sharding.mesh, P())
own, whole = jax.device_put(x, devices[RANK]), jax.device_put(x, everywhere)
neighbour = devices[(RANK + 1) % len(devices)]
for source, target in [(own, everywhere), (whole, neighbour), (own, neighbour)]:
    with pytest.raises(ValueError, match="passed device_put different devices"):
        jax.device_put(source, target)
    check_sum()
    first = jax.device_put(whole, devices[0])
    check(jax.device_put(first, everywhere), x)
report()
