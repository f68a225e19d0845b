"""Reports how many shards' worth of memory the QR of a tall matrix needs on a device."""

import jax
import numpy as np
from common import report

jax.distributed.initialize()
rows = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), "i"), jax.P("i"))
x = jax.ShapeDtypeStruct((2048 * jax.device_count(), 128), "f4", sharding=rows)
q = jax.jit(lambda x: jax.numpy.linalg.qr(x)[0], out_shardings=rows).lower(x).compile()
report(shards=q.memory_analysis().temp_size_in_bytes / (2048 * 128 * 4))
