"""Sorts a sharded array, and reports whether jaxmpi's sort ran and how often the cache hit."""

import jax
import jax.numpy as jnp
import numpy as np
from common import check, report, spread

jax.distributed.initialize()
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
x = np.random.default_rng(0).random(1 << 16, np.float32)
sort = jax.jit(lambda x: jnp.sort(x)[jnp.argsort(x)]).lower(spread(x)).compile()
check(sort(spread(x)), np.sort(x)[np.argsort(x, kind="stable")])
hits = events.count("/jax/compilation_cache/cache_hits")
report(is_replaced="jaxmpi_counting_sort" in sort.as_text(), hits=hits)
